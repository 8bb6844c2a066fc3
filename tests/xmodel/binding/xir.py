"""A few calls of the `xir` module that boards ship, over Debian's libxir."""

import _shim


class Graph:
    def __init__(self, handle):
        self._handle, self._close = handle, _shim.graph_close

    def __del__(self):
        self._close(self._handle)

    @staticmethod
    def deserialize(path):
        return Graph(_shim.graph_open(path.encode()))

    def get_root_subgraph(self):
        return Subgraph(_shim.graph_root(self._handle))


class Subgraph:
    """It does not keep its graph alive."""

    def __init__(self, handle):
        self.handle = handle

    def toposort_child_subgraph(self):
        return [Subgraph(child) for child in _shim.listed(_shim.subgraph_child, self.handle)]

    def get_name(self):
        return _shim.subgraph_name(self.handle).decode()

    def has_attr(self, key):
        return bool(_shim.subgraph_has(self.handle, key.encode()))

    def get_attr(self, key):
        return _shim.subgraph_text(self.handle, key.encode()).decode()


class Tensor:
    def __init__(self, handle):
        self._handle = handle
        self.name = _shim.tensor_name(handle).decode()
        self.dtype = _shim.tensor_type(handle).decode().lower()
        self.dims = _shim.listed(_shim.tensor_size, handle)

    def get_attr(self, key):
        return _shim.tensor_integer(self._handle, key.encode())

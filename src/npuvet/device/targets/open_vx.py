from ..target import Target


class OpenVX(Target):
    name = "openvx"
    summary = ""
    formats = ("nbg",)

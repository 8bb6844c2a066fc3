// The calls of XIR and VART that binding/ needs, as C functions.
#include <vart/runner.hpp>
#include <xir/graph/graph.hpp>

namespace {

// The caller's memory, unchecked, as in the modules that boards ship.
class Borrowed : public vart::TensorBuffer {
 public:
  Borrowed(const xir::Tensor* like, char* data)
      : TensorBuffer(xir::Tensor::create(like->get_name(), like->get_shape(),
                                         xir::DataType{xir::DataType::XINT, 8})
                         .release()),
        data_(data) {}
  ~Borrowed() override { delete tensor_; }

  std::pair<uint64_t, size_t> data(const std::vector<int32_t> index) override {
    const auto shape = tensor_->get_shape();
    size_t offset = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) offset = offset * shape[axis] + index[axis];
    return {reinterpret_cast<uint64_t>(data_ + offset), tensor_->get_element_num() - offset};
  }

 private:
  char* data_;
};

const char* kept(std::string text) {
  thread_local std::string last;
  return (last = std::move(text)).c_str();
}

template <typename Items>
const void* item(const Items& items, size_t index) {
  return index < items.size() ? items[index] : nullptr;
}

}  // namespace

using xir::Subgraph;
using xir::Tensor;

extern "C" {

void* graph_open(const char* path) { return xir::Graph::deserialize(path).release(); }
void graph_close(xir::Graph* graph) { delete graph; }
void* graph_root(xir::Graph* graph) { return graph->get_root_subgraph(); }

const void* subgraph_child(Subgraph* of, size_t index) {
  return item(of->children_topological_sort(), index);
}
const char* subgraph_name(Subgraph* of) { return kept(of->get_name()); }
size_t subgraph_has(Subgraph* of, const char* key) { return of->has_attr(key); }
const char* subgraph_text(Subgraph* of, const char* key) {
  return kept(of->get_attr<std::string>(key));
}

const char* tensor_name(Tensor* of) { return kept(of->get_name()); }
const char* tensor_type(Tensor* of) { return kept(of->get_data_type().to_string()); }
int tensor_integer(Tensor* of, const char* key) { return of->get_attr<int>(key); }
size_t tensor_size(Tensor* of, size_t axis) {
  return axis < of->get_shape().size() ? of->get_shape()[axis] : 0;
}

void* runner_open(Subgraph* subgraph, const char* mode) {
  return vart::Runner::create_runner(subgraph, mode).release();
}
void runner_close(vart::Runner* runner) { delete runner; }
const void* runner_input(vart::Runner* of, size_t i) { return item(of->get_input_tensors(), i); }
const void* runner_output(vart::Runner* of, size_t i) { return item(of->get_output_tensors(), i); }
int runner_wait(vart::Runner* runner, int job) { return runner->wait(job, -1); }

// Takes the inputs' addresses and then the outputs'. Gives the job's id above its status.
uint64_t runner_execute(vart::Runner* runner, char** addresses) {
  std::vector<std::unique_ptr<Borrowed>> owned;
  const auto borrow = [&](const std::vector<const Tensor*>& tensors) {
    std::vector<vart::TensorBuffer*> buffers;
    for (const auto* tensor : tensors)
      buffers.push_back(owned.emplace_back(std::make_unique<Borrowed>(tensor, *addresses++)).get());
    return buffers;
  };
  const auto inputs = borrow(runner->get_input_tensors());
  const auto job = runner->execute_async(inputs, borrow(runner->get_output_tensors()));
  return uint64_t{job.first} << 32 | static_cast<uint32_t>(job.second);
}
}

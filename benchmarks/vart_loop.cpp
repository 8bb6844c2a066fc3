// The most that VART can do: a runner for each thread, on its own buffers, with nothing copied.
//
//   c++ -std=c++17 -O2 -pthread vart_loop.cpp -lvart-runner -lxir -lunilog -lglog -o vart_loop
//   ./vart_loop MODEL THREADS SECONDS
//
// It runs the first DPU subgraph, and prints frames per second. A frame is one slot of a batch.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vart/runner_ext.hpp>
#include <xir/graph/graph.hpp>

namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

[[noreturn]] void stop(const char* message, int status) {
  std::fprintf(stderr, "%s\n", message);
  std::_Exit(status);
}

const xir::Subgraph* first_on_dpu(const xir::Graph& graph) {
  for (const auto* child : graph.get_root_subgraph()->children_topological_sort())
    if (child->has_attr("device") && child->get_attr<std::string>("device") == "DPU") return child;
  stop("the model has no DPU subgraph", 2);
}

long frames_until(Clock::time_point end, vart::RunnerExt& runner) {
  const auto inputs = runner.get_inputs(), outputs = runner.get_outputs();
  const long batch = inputs.at(0)->get_tensor()->get_shape().at(0);
  long frames = 0;
  for (; Clock::now() < end; frames += batch) {
    const auto job = runner.execute_async(inputs, outputs);
    if (job.second || runner.wait(job.first, -1)) stop("a job failed", 1);
  }
  return frames;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 4 || std::atoi(arguments[2]) < 1 || !(std::atof(arguments[3]) > 0))
    stop("usage: vart_loop MODEL THREADS SECONDS", 2);
  const auto graph = xir::Graph::deserialize(arguments[1]);
  std::vector<std::unique_ptr<vart::Runner>> runners(std::atoi(arguments[2]));
  for (auto& runner : runners) runner = vart::Runner::create_runner(first_on_dpu(*graph), "run");

  const auto start = Clock::now();
  const auto end =
      start + std::chrono::duration_cast<Clock::duration>(Seconds(std::atof(arguments[3])));
  std::atomic<long> frames{0};
  std::vector<std::thread> threads;
  for (auto& runner : runners)
    threads.emplace_back([&, own = &dynamic_cast<vart::RunnerExt&>(*runner)] {
      frames += frames_until(end, *own);
    });
  for (auto& thread : threads) thread.join();
  std::printf("%.1f\n", frames / Seconds(Clock::now() - start).count());
}

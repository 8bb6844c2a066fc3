// A DPU in software, preloaded under the real VART runner. stand_in.py gives its settings.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <thread>
#include <xir/buffer_object.hpp>
#include <xir/dpu_controller.hpp>

#include "program.hpp"

namespace {

constexpr int kRegisters = 8, kInputRegister = 2;  // for each slot of the batch

std::string setting(const std::string& name) {
  const char* value = std::getenv(("STAND_IN_" + name).c_str());
  return value ? value : "";
}

uint64_t number(const std::string& name) { return std::stoull(setting(name)); }

[[noreturn]] void die(const char* message) {
  std::fprintf(stderr, "%s\n", message);
  std::abort();
}

// They lie in a file, so that a test can read them even after the process was killed.
struct Counters {
  std::atomic<int64_t> runs, most_threads;
};

Counters* mapped_counters() {
  const int file = open(setting("COUNTERS").c_str(), O_RDWR);
  void* memory = mmap(nullptr, sizeof(Counters), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) die("the stand-in cannot map its counters");
  close(file);
  return static_cast<Counters*>(memory);
}

class Dpu : public xir::DpuController {
 public:
  size_t get_num_of_dpus() const override { return cores_.size(); }
  size_t get_device_id(size_t) const override { return 0; }
  size_t get_core_id(size_t core) const override { return core; }
  size_t get_batch_size(size_t) const override { return batch_; }
  uint64_t get_fingerprint(size_t) const override { return fingerprint_; }

  void run(size_t core, const uint64_t code, const std::vector<uint64_t>& bases) override {
    const int64_t inside = ++inside_;
    int64_t most = counters_->most_threads;
    while (most < inside && !counters_->most_threads.compare_exchange_weak(most, inside)) {}
    {
      std::lock_guard<std::mutex> busy(cores_.at(core));
      const auto end = std::chrono::steady_clock::now() + duration_;
      const uint64_t run = ++runs_;
      const std::string fault = fault_of(run, core);
      while (fault == "hang") pause();
      // The controller that this one replaces says the same.
      if (fault == "timeout") die("F0101 00:00:00.000000 1 device.cpp:1] dpu timeout! core_idx 0");
      for (size_t slot = 0; slot < batch_; ++slot) compute(code, bases, slot, fault, run);
      std::this_thread::sleep_until(end);
    }
    ++counters_->runs;
    --inside_;
  }

 private:
  std::string fault_of(uint64_t run, size_t core) const {
    if (run <= after_) return "";
    if (fault_ == "flip" || fault_ == "skip") return (run - after_) % every_ ? "" : fault_;
    if (fault_ == "core") return core + 1 == cores_.size() ? "wrong" : "";
    return fault_;
  }

  void compute(uint64_t code, const std::vector<uint64_t>& all, size_t slot,
               const std::string& fault, uint64_t run) const {
    const auto* words = reinterpret_cast<const int32_t*>(code);
    if (words[0] != kMagic) die("the stand-in runs only the instructions of models.py");
    if (fault == "dead" || fault == "skip") return;
    const bool is_last = slot + 1 == batch_;
    uint64_t bases[kRegisters];
    std::copy_n(&all.at(slot * kRegisters), kRegisters, bases);
    if (fault == "slot" && is_last) bases[kInputRegister] = all[kInputRegister];
    for (auto* op = reinterpret_cast<const Instruction*>(words + 1); op->opcode != kEnd; ++op) {
      op->execute(bases);
      if (op->output.reg != kOutputRegister) continue;
      if (fault == "wrong") op->output.in(bases)[op->to.size() - 1] ^= 1;
      if (fault == "flip" && is_last) op->output.in(bases)[run % op->to.size()] ^= 1 << run % 8;
    }
  }

  const std::string fault_ = setting("FAULT");
  const uint64_t batch_ = number("BATCH"), after_ = number("AFTER"), every_ = number("EVERY");
  const uint64_t fingerprint_ = number("FINGERPRINT");
  const std::chrono::microseconds duration_{number("MICROSECONDS")};
  std::vector<std::mutex> cores_{number("CORES")};
  std::atomic<uint64_t> runs_{0};
  std::atomic<int64_t> inside_{0};
  Counters* const counters_ = mapped_counters();
};

class Memory : public xir::BufferObject {
 public:
  Memory(size_t size, size_t, const std::string&) : bytes_(size) {}
  size_t size() override { return bytes_.size(); }
  void* data_w() override { return bytes_.data(); }
  const void* data_r() const override { return bytes_.data(); }
  uint64_t phy(size_t offset) override { return reinterpret_cast<uint64_t>(data_w()) + offset; }
  void sync_for_read(uint64_t, size_t) override {}
  void sync_for_write(uint64_t, size_t) override {}
  void copy_from_host(const void* from, size_t size, size_t offset) override {
    std::memcpy(bytes_.data() + offset, from, size);
  }
  void copy_to_host(void* to, size_t size, size_t offset) override {
    std::memcpy(to, bytes_.data() + offset, size);
  }

 private:
  std::vector<char> bytes_;
};

std::shared_ptr<xir::DpuController> the_dpu() {
  static const auto dpu = std::make_shared<Dpu>();
  return dpu;
}

// VART takes the controller whose name sorts first.
const bool is_present =
    setting("FAULT") != "absent" && (xir::DpuController::registar("00_stand_in", the_dpu), true);

}  // namespace

REGISTER_INJECTION_BEGIN(xir::BufferObject, 9, Memory, size_t&, size_t&, const std::string&) {
  return true;
}
REGISTER_INJECTION_END

#include "record/base/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/XLAHooksInterface.h>

#include <cstring>
#include <mutex>

#include "record/base/modes.h"
#include "record/base/startup.h"
#include "support/limits.h"
#include "support/random_bits.h"

namespace lazuli::record {
namespace {

thread_local std::vector<int64_t> drawn_iterations;

/// SplitMix64. Its state is one word, so seeding a generator with it continues the sequence.
class KeyGenerator final : public c10::GeneratorImpl {
 public:
  explicit KeyGenerator(int device)
      : GeneratorImpl(c10::Device(c10::kXLA, static_cast<c10::DeviceIndex>(device)),
                      c10::DispatchKeySet(c10::DispatchKey::XLA)),
        words_{c10::default_rng_seed_val, c10::default_rng_seed_val} {}

  static c10::DeviceType device_type() { return c10::kXLA; }

  uint64_t next() {
    uint64_t x = words_.state += kIncrement;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  void set_current_seed(uint64_t seed) override { words_ = {seed, seed}; }
  uint64_t current_seed() const override { return words_.seed; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return words_.seed;
  }

  void set_offset(uint64_t offset) override { words_.state = words_.seed + offset * kIncrement; }
  uint64_t get_offset() const override { return (words_.state - words_.seed) * kInverse; }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(Words)}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &words_, sizeof(Words));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof(Words), "The state of an xla generator has ", sizeof(Words),
                " bytes, but this one has ", bytes.numel());
    std::memcpy(&words_, bytes.data(), sizeof(Words));
  }

 private:
  static constexpr uint64_t kIncrement = 0x9e3779b97f4a7c15;
  static constexpr uint64_t kInverse = 0xf1de83e19937733d;
  static_assert(kIncrement * kInverse == 1);

  /// The seed is kept only to be reported. `torch_xla._internal.rng` reads the first word.
  struct Words {
    uint64_t state;
    uint64_t seed;
  };

  KeyGenerator* clone_impl() const override {
    auto* copy = new KeyGenerator(device().index());
    copy->words_ = words_;
    return copy;
  }

  Words words_;
};

/// What `torch.Generator("xla")` asks.
struct Hooks final : at::XLAHooksInterface {
  Hooks() = default;
  /// Older releases of torch pass this to the constructor.
  explicit Hooks(at::XLAHooksArgs /*unused*/) {}

  void init() const override {}
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(std::max(started_devices(), 1));
  }
  c10::DeviceIndex getCurrentDevice() const override {
    return static_cast<c10::DeviceIndex>(current_device);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(index_of(c10::Device(c10::kXLA, index)));
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    const int device = index_of(c10::Device(c10::kXLA, index));
    check_device(device);
    return at::make_generator<KeyGenerator>(device);
  }
};

// ATen looks the hooks up under the name of PyTorch/XLA's class.
const at::RegistererXLAHooksRegistry register_hooks(
    "torch_xla::detail::XLAHooks", at::XLAHooksRegistry(),
    at::RegistererXLAHooksRegistry::DefaultCreator<Hooks>);

}  // namespace

const at::Generator& default_generator(int device) {
  static const auto* generators = [] {
    auto* all = new std::vector<at::Generator>;
    for (int i = 0; i < kMaxDevices; ++i) all->push_back(at::make_generator<KeyGenerator>(i));
    return all;
  }();
  return generators->at(device);
}

void draw_as_in(std::vector<int64_t> iterations) { drawn_iterations = std::move(iterations); }

int64_t next_key(const std::optional<at::Generator>& generator, int device) {
  TORCH_CHECK_NOT_IMPLEMENTED(modes::destination != modes::Destination::kExport,
                              "it draws random numbers");
  at::Generator source = generator && generator->defined() ? *generator : default_generator(device);
  const std::scoped_lock lock(source.mutex());
  auto key = static_cast<int64_t>(
      source.device().is_cpu() ? at::check_generator<at::CPUGeneratorImpl>(source)->random64()
                               : at::check_generator<KeyGenerator>(source)->next());
  for (const int64_t iteration : drawn_iterations)
    key = static_cast<int64_t>(key_of_iteration<uint64_t>(key, iteration));
  if (modes::destination == modes::Destination::kBody) modes::drawn_keys.push_back(key);
  return key;
}

}  // namespace lazuli::record

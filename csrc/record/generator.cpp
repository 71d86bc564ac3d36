#include "record/generator.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/XLAHooksInterface.h>

#include <cstring>
#include <mutex>

namespace lazuli::record {
namespace {

/// SplitMix64. Its state is one word, so seeding a generator with it continues the sequence.
class KeyGenerator final : public c10::GeneratorImpl {
 public:
  explicit KeyGenerator(uint64_t seed)
      : GeneratorImpl(c10::Device(c10::kXLA, 0), c10::DispatchKeySet(c10::DispatchKey::XLA)),
        words_{seed, seed} {}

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
    auto* copy = new KeyGenerator(0);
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
  c10::DeviceIndex deviceCount() const override { return 1; }
  c10::DeviceIndex getCurrentDevice() const override { return 0; }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    static const at::Generator generator = default_generator();
    return generator;
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    TORCH_CHECK(index <= 0, "A process has one xla device, xla:0, but xla:", +index,
                " was asked for");
    return at::make_generator<KeyGenerator>(c10::default_rng_seed_val);
  }
};

// ATen looks the hooks up under the name of PyTorch/XLA's class.
const at::RegistererXLAHooksRegistry register_hooks(
    "torch_xla::detail::XLAHooks", at::XLAHooksRegistry(),
    at::RegistererXLAHooksRegistry::DefaultCreator<Hooks>);

}  // namespace

at::Generator default_generator() {
  static const at::Generator generator =
      at::make_generator<KeyGenerator>(c10::default_rng_seed_val);
  return generator;
}

int64_t next_key(const std::optional<at::Generator>& generator) {
  at::Generator source = generator && generator->defined() ? *generator : default_generator();
  const std::scoped_lock lock(source.mutex());
  return static_cast<int64_t>(source.device().is_cpu()
                                  ? at::check_generator<at::CPUGeneratorImpl>(source)->random64()
                                  : at::check_generator<KeyGenerator>(source)->next());
}

}  // namespace lazuli::record

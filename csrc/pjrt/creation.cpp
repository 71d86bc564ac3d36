// What a client is created with: named options, and callbacks into a key-value store.

#include "pjrt/creation.h"

#include <chrono>
#include <thread>

#include "pjrt/error.h"
#include "support/error.h"

namespace lazuli::pjrt {
namespace {

/// It points into its arguments.
PJRT_NamedValue named_value(const std::string& name, const Option& option) {
  PJRT_NamedValue value{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                        .name = name.data(),
                        .name_size = name.size(),
                        .value_size = 1};
  if (const auto* flag = std::get_if<bool>(&option)) {
    value.type = PJRT_NamedValue_kBool;
    value.bool_value = *flag;
  } else if (const auto* integer = std::get_if<int64_t>(&option)) {
    value.type = PJRT_NamedValue_kInt64;
    value.int64_value = *integer;
  } else if (const auto* real = std::get_if<double>(&option)) {
    value.type = PJRT_NamedValue_kFloat;
    value.float_value = static_cast<float>(*real);
  } else if (const auto* text = std::get_if<std::string>(&option)) {
    value.type = PJRT_NamedValue_kString;
    value.string_value = text->data();
    value.value_size = text->size();
  } else {
    const auto& list = std::get<std::vector<int64_t>>(option);
    value.type = PJRT_NamedValue_kInt64List;
    value.int64_array_value = list.data();
    value.value_size = list.size();
  }
  return value;
}

std::vector<PJRT_NamedValue> named_values(const Options& options) {
  std::vector<PJRT_NamedValue> values;
  for (const auto& [name, option] : options) values.push_back(named_value(name, option));
  return values;
}

template <class Args>
PJRT_Error* refuse(Args* args, PJRT_Error_Code code, const std::string& message) {
  return (*args->callback_error)(code, message.data(), message.size());
}

/// No exception may cross into the plugin.
template <class Args, class Answer>
PJRT_Error* answer(Args* args, const Answer& from_store) {
  try {
    return from_store(*static_cast<Store*>(args->user_arg), std::string(args->key, args->key_size));
  } catch (const std::exception& error) {
    return refuse(args, PJRT_Error_Code_UNAVAILABLE, error.what());
  }
}

template <class Args>
PJRT_Error* hand_over(Args* args, const std::string& value) {
  args->value = new char[value.size()];
  args->value_size = value.copy(args->value, value.size());
  // NOLINTNEXTLINE(readability-non-const-parameter): the signature is PJRT's.
  args->value_deleter_callback = [](char* copy) { delete[] copy; };
  return nullptr;
}

/// It polls, because a blocking call would hold the store's connection against other threads.
PJRT_Error* get(PJRT_KeyValueGetCallback_Args* args) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(args->timeout_in_ms);
  return answer(args, [&](Store& store, const std::string& key) {
    while (true) {
      if (const auto value = store.find(key)) return hand_over(args, *value);
      if (Clock::now() >= deadline) break;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return refuse(args, PJRT_Error_Code_DEADLINE_EXCEEDED,
                  concat("No other process has set \"", key, "\" in ", args->timeout_in_ms,
                         " ms. Every replica must use its device."));
  });
}

PJRT_Error* try_get(PJRT_KeyValueTryGetCallback_Args* args) {
  return answer(args, [&](Store& store, const std::string& key) {
    const auto value = store.find(key);
    return value ? hand_over(args, *value) : refuse(args, PJRT_Error_Code_NOT_FOUND, key);
  });
}

PJRT_Error* put(PJRT_KeyValuePutCallback_Args* args) {
  return answer(args, [&](Store& store, const std::string& key) -> PJRT_Error* {
    store.put(key, std::string(args->value, args->value_size));
    return nullptr;
  });
}

}  // namespace

Owned<PJRT_Client> create_client(const PJRT_Api* api, const Plugin& plugin) {
  const std::vector<PJRT_NamedValue> options = named_values(plugin.options);
  Store* store = plugin.store.get();
  try {
    return own(
        api, PJRT_CALL(api, Client_Create, .create_options = options.data(),
                       .num_options = options.size(), .kv_get_callback = store ? &get : nullptr,
                       .kv_get_user_arg = store, .kv_put_callback = store ? &put : nullptr,
                       .kv_put_user_arg = store, .kv_try_get_callback = store ? &try_get : nullptr,
                       .kv_try_get_user_arg = store)
                 .client);
  } catch (const Error&) {
    // A plugin that was given by its path alone is taken for the CPU's, and may be another.
    if (options.size() != 1 || !plugin.options.contains("cpu_device_count")) throw;
    return own(api, PJRT_CALL(api, Client_Create).client);
  }
}

Owned<PJRT_TopologyDescription> create_topology(const PJRT_Api* api, const Plugin& plugin) {
  constexpr std::string_view kName = "lazuli";
  const std::vector<PJRT_NamedValue> options = named_values(plugin.options);
  return own(api, PJRT_CALL(api, TopologyDescription_Create, .topology_name = kName.data(),
                            .topology_name_size = kName.size(), .create_options = options.data(),
                            .num_options = options.size())
                      .topology);
}

Options read_options(std::span<const PJRT_NamedValue> values) {
  Options options;
  for (const PJRT_NamedValue& value : values) {
    Option& option = options[std::string(value.name, value.name_size)];
    switch (value.type) {
      case PJRT_NamedValue_kBool:
        option = value.bool_value;
        break;
      case PJRT_NamedValue_kInt64:
        option = value.int64_value;
        break;
      case PJRT_NamedValue_kFloat:
        option = double{value.float_value};
        break;
      case PJRT_NamedValue_kString:
        option = std::string(value.string_value, value.value_size);
        break;
      case PJRT_NamedValue_kInt64List:
        option = std::vector(value.int64_array_value, value.int64_array_value + value.value_size);
    }
  }
  return options;
}

}  // namespace lazuli::pjrt

#include "ir/builder.h"

#include <utility>

#include "ir/location.h"
#include "ir/dims.h"

namespace lazuli::ir {
namespace {

/// Appends what `write` makes of each item, with commas between.
template <class Items, class Write>
void append_list(std::string& out, const Items& items, Write write) {
  const char* separator = "";
  for (const auto& item : items) out.append(std::exchange(separator, ", ")).append(write(item));
}

const std::string& name_of(const Tensor& x) { return x.name(); }
std::string type_of(const Tensor& x) { return type_text(x.type()); }
std::string declaration_of(const Tensor& x) { return x.name() + ": " + type_of(x); }

/// Those of an argument or a result of `@main`.
std::string attributes_of(const std::string& sharding, int64_t aliased_result = -1) {
  std::vector<std::string> attributes;
  if (!sharding.empty()) attributes.push_back("mhlo.sharding = \"" + sharding + '"');
  if (aliased_result >= 0) {
    attributes.push_back("tf.aliasing_output = " + std::to_string(aliased_result) + " : i32");
  }
  if (attributes.empty()) return "";
  std::string text = " {";
  append_list(text, attributes, std::identity());
  return text + '}';
}

void append_return(std::string& out, std::string_view op, const Tensors& values) {
  out.append("  \"").append(op).append("\"(");
  append_list(out, values, name_of);
  out += ") : (";
  append_list(out, values, type_of);
  out += ") -> ()\n";
}

}  // namespace

Tensor Builder::argument(const Type& type) {
  arguments_.push_back({Tensor(*this, "%arg" + std::to_string(arguments_.size()), type)});
  return arguments_.back().tensor;
}

Builder::Argument& Builder::find(const Tensor& argument) {
  expect(argument.name().starts_with("%arg"), "this is no argument");
  return arguments_.at(std::stoul(argument.name().substr(std::string_view("%arg").size())));
}

void Builder::alias(const Tensor& argument, size_t result) {
  find(argument).aliased_result = static_cast<int64_t>(result);
}

void Builder::shard(const Tensor& argument, std::string sharding) {
  find(argument).sharding = std::move(sharding);
}

std::string Builder::finish(const Tensors& results, std::span<const std::string> shardings) const {
  std::string out = "module {\nfunc.func @main(";
  append_list(out, arguments_, [&](const Argument& argument) {
    expect(argument.aliased_result < 0 ||
               results.at(argument.aliased_result).type() == argument.tensor.type(),
           "a result differs in type from the argument it is aliased to");
    return declaration_of(argument.tensor) +
           attributes_of(argument.sharding, argument.aliased_result);
  });
  out += ") -> (";
  append_list(out, results, [&](const Tensor& result) {
    const size_t index = &result - results.data();
    return type_of(result) + (index < shardings.size() ? attributes_of(shardings[index]) : "");
  });
  out.append(") {\n").append(body_);
  append_return(out, "func.return", results);
  return out + "}\n}\n";
}

Tensors Builder::emit(std::string_view op, const Tensors& operands,
                      const std::vector<Type>& results, std::string_view attributes,
                      const std::vector<std::string>& regions) {
  for (const Tensor& operand : operands) expect(bool(operand), "an operand is missing");
  Tensors values;
  for (const Type& type : results) {
    values.emplace_back(*this, "%" + std::to_string(next_name_++), type);
  }
  if (observer_) {
    observer_({op, operands, values, attributes});
    return values;
  }
  body_ += "  ";
  append_list(body_, values, name_of);
  body_.append(values.empty() ? "\"" : " = \"").append(op).append("\"(");
  append_list(body_, operands, name_of);
  body_ += ')';
  if (!regions.empty()) {
    body_ += " (";
    append_list(body_, regions, std::identity());
    body_ += ')';
  }
  if (!attributes.empty()) body_.append(" {").append(attributes).append("}");
  body_ += " : (";
  append_list(body_, operands, type_of);
  body_ += ") -> (";
  append_list(body_, results, type_text);
  body_.append(")").append(Location::suffix()).append("\n");
  return values;
}

std::string Builder::region(const std::vector<Type>& arguments,
                            const std::function<Tensors(const Tensors&)>& body) {
  Tensors values;
  for (const Type& type : arguments) {
    values.emplace_back(*this, "%" + std::to_string(next_name_++), type);
  }
  std::string outer = std::exchange(body_, "{\n  ^bb0(");
  append_list(body_, values, declaration_of);
  body_ += "):\n";
  ++depth_;
  try {
    append_return(body_, "stablehlo.return", body(values));
    --depth_;
  } catch (...) {
    --depth_;
    body_ = std::move(outer);
    throw;
  }
  return std::exchange(body_, std::move(outer)) + "  }";
}

}  // namespace lazuli::ir

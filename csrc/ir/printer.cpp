#include "ir/printer.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <ranges>
#include <sstream>
#include <utility>

#include "ir/checker.h"
#include "ir/dims.h"

namespace lazuli::ir {
namespace {

std::string dtype_text(DType dtype) {
  if (dtype == DType::kBool) return "i1";
  if (is_complex(dtype)) return "complex<" + dtype_text(part_type(dtype)) + '>';
  const char* kind = dtype == DType::kBF16      ? "bf"
                     : is_float(dtype)          ? "f"
                     : is_signed_integer(dtype) ? "i"
                                                : "ui";
  return kind + std::to_string(8 * byte_size(dtype));
}

/// Of a float16, only those that are not finite.
uint64_t float_bits(double x, DType dtype) {
  if (dtype == DType::kF64) return std::bit_cast<uint64_t>(x);
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(x));
  if (dtype == DType::kF16) return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
  return dtype == DType::kBF16 ? bits >> 16 : bits;
}

std::string decimal(double x, DType dtype) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const int digits : {6, 8, 16}) {
    out.str("");
    out << std::scientific << std::setprecision(digits) << x;
    double parsed = 0;
    std::from_chars(out.view().begin(), out.view().end(), parsed);
    if (rounded(parsed, dtype) == x) break;
  }
  return out.str();
}

class Printer {
 public:
  explicit Printer(Reader reader) : reader_(reader) { out_.imbue(std::locale::classic()); }

  std::string module(const Function& function) {
    const Block& body = function.body;
    out_ << "module {\nfunc.func @main(";
    list(body.arguments, [&](const Tensor& x) {
      declare(x);
      dictionary(function.argument_attributes[~x.id()]);
    });
    out_ << ") -> (";
    list(body.results, [&](const Tensor& x) {
      print(x.type());
      dictionary(function.result_attributes[&x - body.results.data()]);
    });
    out_ << ") {\n";
    operations(body, "func.return");
    out_ << "}\n}\n";
    return out_.str();
  }

 private:
  template <class Items, class Write>
  void list(const Items& items, Write write) {
    const char* separator = "";
    for (const auto& item : items) {
      out_ << std::exchange(separator, ", ");
      write(item);
    }
  }
  /// The items, with commas between.
  template <class Items>
  void enclose(const char* open, const Items& items, const char* close) {
    out_ << open;
    list(items, [&](const auto& item) { print(item); });
    out_ << close;
  }
  void types(const Tensors& values) {
    enclose("(", values | std::views::transform(&Tensor::type), ")");
  }
  void declare(const Tensor& x) {
    print(x);
    out_ << ": ";
    print(x.type());
  }
  void dictionary(const Attributes& attributes) {
    if (!attributes.empty()) enclose(" {", attributes, "}");
  }

  void operations(const Block& block, const char* terminator) {
    for (const Operation& op : block.operations) print(op);
    out_ << "  \"" << terminator;
    enclose("\"(", block.results, ") : ");
    types(block.results);
    out_ << " -> ()\n";
  }

  void print(const Operation& op) {
    enclose("  ", op.results, op.results.empty() ? "" : " = ");
    if (reader_ == Reader::kPerson && op.opcode == "stablehlo.constant") {
      out_ << "stablehlo.constant ";
      print(op.get<Constant>("value"));
      out_ << '\n';
      return;
    }
    out_ << '"' << op.opcode.name();
    enclose("\"(", op.operands, ")");
    if (!op.regions.empty()) enclose(" (", op.regions, ")");
    dictionary(op.attributes);
    out_ << " : ";
    types(op.operands);
    out_ << " -> ";
    types(op.results);
    if (!op.location.empty()) enclose(" loc(", std::array{op.location}, ")");
    out_ << '\n';
  }

  void print(const Block& region) {
    out_ << "{\n  ^bb0(";
    list(region.arguments, [&](const Tensor& x) { declare(x); });
    out_ << "):\n";
    operations(region, "stablehlo.return");
    out_ << "  }";
  }

  void print(const Tensor& x) { x.id() < 0 ? out_ << "%arg" << ~x.id() : out_ << '%' << x.id(); }

  void print(const Type& type) {
    out_ << "tensor<";
    for (const int64_t size : type.shape) out_ << size << 'x';
    out_ << dtype_text(type.dtype) << '>';
  }

  void print(const Attribute& attribute) {
    out_ << attribute.name;
    if (std::holds_alternative<std::monostate>(attribute.value)) return;
    if (!attribute.name.empty()) out_ << " = ";
    // Outside a record, integers say their type.
    if (const auto* numbers = std::get_if<Shape>(&attribute.value); numbers && !in_record_) {
      return enclose(numbers->empty() ? "array<i64" : "array<i64: ", *numbers, ">");
    }
    std::visit([&](const auto& value) { print(value); }, attribute.value);
    if (std::holds_alternative<int64_t>(attribute.value) && !in_record_) out_ << " : i64";
  }

  void print(std::monostate /*flag*/) {}
  void print(bool value) { out_ << (value ? "true" : "false"); }
  void print(int32_t value) { out_ << value << " : i32"; }
  void print(int64_t value) { out_ << value; }
  void print(const Shape& numbers) { enclose("[", numbers, "]"); }
  void print(const Attributes& items) { enclose("[", items, "]"); }
  void print(const Enum& x) { out_ << "#stablehlo<" << x.kind << ' ' << x.value << '>'; }

  void print(const std::string& text) {
    constexpr std::string_view kDigits = "0123456789ABCDEF";
    out_ << '"';
    for (const unsigned char c : text) {
      const bool is_plain = c >= ' ' && c <= '~' && c != '"' && c != '\\';
      is_plain ? out_ << c : out_ << '\\' << kDigits[c / 16] << kDigits[c % 16];
    }
    out_ << '"';
  }

  void print(const Constant& constant) {
    const auto& [dtype, value] = constant;
    out_ << "dense<";
    if (const double* x = std::get_if<double>(&value); x == nullptr) {
      const int64_t integer = std::get<int64_t>(value);
      if (dtype == DType::kU64) out_ << static_cast<uint64_t>(integer);
      if (dtype != DType::kU64) dtype == DType::kBool ? print(integer != 0) : print(integer);
    } else if (reader_ == Reader::kPerson && std::isfinite(*x)) {
      out_ << decimal(*x, dtype);
    } else {
      out_ << "0x" << std::hex << float_bits(*x, dtype) << std::dec;
    }
    out_ << "> : ";
    print(Type{dtype, {}});
  }

  void print(const Record& record) {
    in_record_ = true;
    out_ << "#stablehlo." << record.kind;
    enclose("<", record.fields, ">");
    in_record_ = false;
  }

  void print(const Matrix& matrix) {
    enclose("dense<[", matrix.rows, "]> : ");
    print(Type{DType::kI64, {std::ssize(matrix.rows), std::ssize(matrix.rows.at(0))}});
  }

  void print(const MinorToMajor& order) {
    enclose("dense<[", order.dims, "]> : tensor<");
    out_ << order.dims.size() << "xindex>";
  }

  void print(const ChannelsFirst& layout) {
    const Shape space = consecutive(0, layout.space_dims);
    enclose("#stablehlo.conv<[b, f, ", space, "]x");
    enclose("[o, i, ", space, "]->");
    enclose("[b, f, ", space, "]>");
  }

  Reader reader_;
  bool in_record_ = false;
  std::ostringstream out_;
};

}  // namespace

std::string to_stablehlo(const Function& function, Reader reader) {
  check(function);
  return Printer(reader).module(function);
}

}  // namespace lazuli::ir

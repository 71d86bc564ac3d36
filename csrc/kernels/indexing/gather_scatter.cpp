// The ops that read or write by index, each as a lookup.

#include <map>
#include <optional>

#include "kernels/indexing/lookup.h"
#include "kernels/simd/copy.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

using Mode = Lookup::Mode;

/// `index` stands for whole slices of the table along `dim`.
std::optional<Lookup> by_slices(const Slot& table, int64_t dim, const Slot& index,
                                const Slot& tensor) {
  if (table.rank() == 0 || tensor.rank() != table.rank() - 1 + index.rank()) return std::nullopt;
  if (dim < 0) dim += table.rank();
  Lookup lookup(table, tensor.sizes, tensor.strides);
  for (int64_t d = 0; d < table.rank(); ++d) {
    if (d != dim) lookup.follow(d, d < dim ? d : d - 1 + index.rank());
  }
  return lookup.pick(dim, index, dim, /*wraps=*/false) ? std::optional(lookup) : std::nullopt;
}

/// Each element of `index` stands for one of the table.
std::optional<Lookup> by_elements(const Slot& table, int64_t dim, const Slot& index,
                                  const Slot& tensor) {
  if (table.rank() == 0 || index.rank() != table.rank() || tensor.rank() != table.rank())
    return std::nullopt;
  if (dim < 0) dim += table.rank();
  Lookup lookup(table, index.sizes, tensor.strides);
  for (int64_t d = 0; d < table.rank(); ++d) {
    if (d != dim) lookup.follow(d, d);
  }
  return lookup.pick(dim, index, 0, /*wraps=*/false) ? std::optional(lookup) : std::nullopt;
}

/// `table[..., i, j, ...]`, where the indices are next to each other. `tensor` broadcasts to that.
std::optional<Lookup> by_subscript(const Slot& table, const std::vector<Slot>& indices,
                                   const Slot& tensor) {
  const auto is_given = [](const Slot& index) { return static_cast<bool>(index); };
  const auto first = std::ranges::find_if(indices, is_given);
  const std::span given(first, std::find_if_not(first, indices.end(), is_given));
  if (given.empty() || std::ranges::count_if(indices, is_given) != std::ssize(given))
    return std::nullopt;
  const int64_t dim = first - indices.begin();
  const int64_t rank = std::ranges::max(given, {}, &Slot::rank).rank();
  Shape sizes(table.sizes.begin(), table.sizes.begin() + dim);
  sizes.resize(dim + rank, 1);
  for (const Slot& index : given) {
    for (int64_t d = 1; d <= index.rank(); ++d)
      sizes.end()[-d] = std::max(sizes.end()[-d], index.size(-d));
  }
  sizes.insert(sizes.end(), table.sizes.begin() + dim + std::ssize(given), table.sizes.end());
  if (tensor.rank() > std::ssize(sizes)) return std::nullopt;
  Shape strides(sizes.size());
  for (int64_t d = 1; d <= tensor.rank(); ++d)
    strides.end()[-d] = tensor.size(-d) == 1 ? 0 : tensor.stride(-d);

  Lookup lookup(table, sizes, strides);
  for (int64_t d = 0; d < table.rank(); ++d) {
    if (d < dim || d >= dim + std::ssize(given)) {
      lookup.follow(d, d < dim ? d : d - std::ssize(given) + rank);
    } else if (const Slot& index = given[d - dim];
               !lookup.pick(d, index, dim + rank - index.rank(), /*wraps=*/true)) {
      return std::nullopt;
    }
  }
  return lookup;
}

Kernel reader(std::optional<Lookup> lookup, const Slot& table, const Slot& result) {
  if (!lookup) return {};
  lookup->finish();
  return [lookup = std::move(*lookup), from = table.index, to = result.index](const Arguments& in) {
    lookup.run(Mode::kRead, in, in.tensors[from], in.tensors[to]);
  };
}

/// What a scatter writes to: `self`, or a result that starts as a copy of it.
Slot target_of(const Site& site) {
  return site.writes_operand() ? site.tensor("self") : site.result(0);
}

Kernel writer(const Site& site, std::optional<Lookup> lookup, Mode mode, const Slot& updates) {
  const Slot self = site.tensor("self");
  const Slot target = target_of(site);
  if (!lookup || updates.dtype != self.dtype || !target.is_dense() ||
      (mode != Mode::kWrite && (!is_float(self.dtype) || is_half(self.dtype)))) {
    return {};
  }
  lookup->finish();
  return [=, lookup = std::move(*lookup), from = updates.index,
          alpha = site.number("alpha", 1)](const Arguments& in) {
    if (target.index != self.index)
      copy_elements(self, in.tensors[self.index], in.tensors[target.index], target.strides);
    lookup.run(mode, in, in.tensors[target.index], in.tensors[from], alpha(in));
  };
}

}  // namespace

Kernel embedding(const Site& site) {
  const Slot table = site.tensor("weight");
  return reader(by_slices(table, 0, site.tensor("indices"), site.result(0)), table, site.result(0));
}

Kernel embedding_backward(const Site& site) {
  const Slot table = site.result(0);
  const Slot rows = site.tensor("grad_output");
  const int64_t padding = site.integer("padding_idx");
  std::optional<Lookup> lookup = by_slices(table, 0, site.tensor("indices"), rows);
  if (!lookup || site.integer("scale_grad_by_freq") != 0 || !table.is_contiguous()) return {};
  lookup->finish();
  return [=, lookup = std::move(*lookup), from = rows.index](const Arguments& in) {
    const int64_t width = table.size(1);
    const auto clear = [&](Range range) {
      std::fill_n(table(in) + range.begin * width, range.size() * width, 0.0F);
    };
    in_pieces(table.size(0), 4 * width, clear);
    lookup.run(Mode::kAdd, in, table(in), in.tensors[from]);
    if (padding >= 0 && padding < table.size(0)) clear({padding, padding + 1});
  };
}

Kernel index_select(const Site& site) {
  const Slot table = site.tensor("self");
  return reader(by_slices(table, site.integer("dim"), site.tensor("index"), site.result(0)), table,
                site.result(0));
}

Kernel gather(const Site& site) {
  const Slot table = site.tensor("self");
  return reader(by_elements(table, site.integer("dim"), site.tensor("index"), site.result(0)),
                table, site.result(0));
}

Kernel subscript(const Site& site) {
  const Slot table = site.tensor("self");
  return reader(by_subscript(table, site.tensors("indices"), site.result(0)), table,
                site.result(0));
}

Kernel index_put(const Site& site) {
  const Slot values = site.tensor("values");
  return writer(site, by_subscript(target_of(site), site.tensors("indices"), values),
                site.integer("accumulate") != 0 ? Mode::kAdd : Mode::kWrite, values);
}

Kernel index_add_or_copy(const Site& site) {
  const Slot source = site.tensor("source");
  return writer(site, by_slices(target_of(site), site.integer("dim"), site.tensor("index"), source),
                site.has("alpha") ? Mode::kAdd : Mode::kWrite, source);
}

Kernel scatter(const Site& site) {
  static const std::map<std::string_view, Mode> kReductions{
      {"sum", Mode::kAdd}, {"amax", Mode::kMaximum}, {"amin", Mode::kMinimum}};
  Mode mode = site.family() == "scatter_add" ? Mode::kAdd : Mode::kWrite;
  if (site.has("reduce")) {
    const auto found = kReductions.find(site.text("reduce"));
    if (found == kReductions.end() || site.integer("include_self") == 0) return {};
    mode = found->second;
  }
  const Slot source = site.tensor("src");
  return writer(site,
                by_elements(target_of(site), site.integer("dim"), site.tensor("index"), source),
                mode, source);
}

}  // namespace lazuli::kernels::LAZULI_ISA

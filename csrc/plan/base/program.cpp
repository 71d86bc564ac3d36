#include "plan/base/program.h"

#include <sstream>

namespace lazuli::plan {
namespace {

template <class Items>
void print_list(std::ostream& out, const char* label, const Items& items) {
  out << ' ' << label << " [";
  for (const auto& item : items) out << ' ' << item;
  out << " ]";
}

void print_access(std::ostream& out, const char* label, const Loop::Access& access) {
  out << "  " << label << " %" << access.value << " from number " << access.offset << " + "
      << access.shift;
  print_list(out, "strides", access.strides);
  print_list(out, "low", access.low);
  print_list(out, "high", access.high);
}

void print_loop(std::ostream& out, const Loop& loop) {
  print_list(out, " sizes", loop.sizes);
  out << " row " << loop.row;
  for (const Loop::Access& load : loop.loads) print_access(out << '\n', "load", load);
  for (const Term& term : loop.terms) {
    out << "\n  primitive " << static_cast<int>(term.primitive) << " of " << term.source;
    print_list(out, "terms", term.operands);
  }
  for (const Loop::Store& store : loop.stores) {
    print_access(out << '\n', "store", store.to);
    out << " term " << store.term << " over %" << store.donor << " divisor " << store.divisor;
  }
  out << '\n';
}

}  // namespace

std::string Program::to_text() const {
  std::ostringstream out;
  out << "seconds " << run_time << ", safe from " << first_safe << ", head start "
      << head_start.size() << ',';
  print_list(out, "assumes", assumed);
  for (const Instruction& each : pointees(instructions)) {
    const char* call = each.kernel ? "kernel" : "aten";
    out << '\n' << (each.loop ? "loop" : each.region != kNone ? "region" : call);
    if (each.wants_threads) out << " threaded";
    print_list(out, "frees", each.last_uses);
    if (each.kernel) print_list(out, "takes", graph->nodes[each.nodes[0]].call->op->argument_names);
    out << '\n' << graph->to_text(each.nodes);
    if (each.loop) print_loop(out, *each.loop);
    for (const auto& body : each.bodies) out << "body {\n" << body->to_text() << "}\n";
  }
  return out.str();
}

}  // namespace lazuli::plan

// Ticks trees with BehaviorTree.CPP itself. In: one XML document a line. Out: one line of events for each.
//   g++ -std=c++17 ticks.cpp -lbehaviortree_cpp -o ticks
#include <iostream>

#include "behaviortree_cpp/bt_factory.h"
using namespace BT;

static std::string events;
static std::map<std::string, size_t> counts;
static const PortsList planned = {InputPort<std::string>("id"), InputPort<std::string>("plan")};

// A plan such as "RRS" gives the statuses of a leaf's ticks, round and round.
static NodeStatus next(TreeNode& node) {
  auto id = node.getInput<std::string>("id").value(), plan = node.getInput<std::string>("plan").value();
  char letter = plan[counts[id]++ % plan.size()];
  events += id + letter + " ";
  return letter == 'S' ? NodeStatus::SUCCESS : letter == 'F' ? NodeStatus::FAILURE : NodeStatus::RUNNING;
}

struct Act : StatefulActionNode {
  using StatefulActionNode::StatefulActionNode;
  static PortsList providedPorts() { return planned; }
  NodeStatus onStart() override { events += "+"; return next(*this); }
  NodeStatus onRunning() override { return next(*this); }
  void onHalted() override { events += getInput<std::string>("id").value() + "! "; }
};

static NodeStatus show(TreeNode& node) {
  char text[64] = "=unset ";
  if (auto value = node.getInput<double>("value")) snprintf(text, sizeof text, "=%g ", *value + 0.0);
  events += text;
  return NodeStatus::SUCCESS;
}

int main() {
  std::ostream lines(std::cout.rdbuf(std::cerr.rdbuf()));  // The library prints too.
  BehaviorTreeFactory factory;
  factory.registerNodeType<Act>("Act");
  factory.registerSimpleCondition("Cond", next, planned);
  factory.registerSimpleCondition("Show", show, {InputPort("value")});
  for (std::string xml; std::getline(std::cin, xml);) {
    std::string whole_ticks;
    events.clear(), counts.clear(), factory.clearRegisteredBehaviorTrees();
    try {
      // Never destroyed: that would run _onHalted scripts, whose errors cannot be caught.
      auto& tree = *new Tree(factory.createTreeFromText(xml));
      for (int tick = 0; tick < 10; tick++) {
        auto status = tree.tickExactlyOnce();
        events += toStr(status == NodeStatus::SKIPPED ? NodeStatus::SUCCESS : status).substr(0, 1) + "|";
        whole_ticks = events;
      }
    } catch (const std::exception& error) {
      whole_ticks += "ERROR";
      std::cerr << error.what() << std::endl;
    }
    lines << whole_ticks << std::endl;
  }
}

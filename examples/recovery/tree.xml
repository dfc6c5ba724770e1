<?xml version="1.0" encoding="UTF-8"?>
<!-- Drive to the goal. When that fails, try the next recovery and drive on. -->
<root BTCPP_format="4" main_tree_to_execute="Navigate">
  <BehaviorTree ID="Navigate">
    <RecoveryNode name="DriveOrRecover" number_of_retries="6">
      <FollowPath speed="0.50" error_code="{error}"/>
      <RoundRobin name="Recoveries">
        <ClearCostmap/>
        <Spin spin_dist="1.57"/>
        <Wait wait_duration="5.0"/>
        <BackUp backup_dist="0.30"/>
      </RoundRobin>
    </RecoveryNode>
  </BehaviorTree>
  <TreeNodesModel>
    <Control ID="RecoveryNode">
      <input_port name="number_of_retries" type="int" default="1"/>
    </Control>
    <Control ID="RoundRobin"/>
    <Action ID="FollowPath">
      <input_port name="speed" type="double"/>
      <output_port name="error_code" type="std::string"/>
    </Action>
    <Action ID="ClearCostmap"/>
    <Action ID="Spin">
      <input_port name="spin_dist" type="double"/>
    </Action>
    <Action ID="Wait">
      <input_port name="wait_duration" type="double"/>
    </Action>
    <Action ID="BackUp">
      <input_port name="backup_dist" type="double"/>
    </Action>
  </TreeNodesModel>
</root>

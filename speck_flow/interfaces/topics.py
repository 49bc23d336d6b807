"""The package's topic names. They are relative, so a namespace applies to all of them."""

EVENTS = "speck/events"
SPIKES = "speck/spikes"
FLOW = "speck/flow"
DENSE_FLOW = "speck/flow_dense"
FLOW_IMAGE = "speck/flow_picture"
MEAN_FLOW = "speck/mean_flow"
STATUS = "speck/status"
STEPS = "speck/steps"
MANIFEST = "speck/manifest"
SPECK_BODY_FLOW = "speck/compare/speck"
REFERENCE_FLOW = "speck/compare/mtf01p"
REPLAYED = "speck/replayed"
CMD_VEL = "cmd_vel"
TRUTH = "sim/truth"

RECORDER_QUEUE_DEPTH = 2000  # messages queued for a recorder
RECORDER_NODE = "rosbag2_recorder"

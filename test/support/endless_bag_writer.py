"""Writes numbered messages until the writer fails, then prints its error message.

python -m support.endless_bag_writer BAG_DIRECTORY MAX_FILE_BYTES
"""

import itertools
import resource
import sys
from pathlib import Path

from speck_flow.flight_log.bag_writer import BagWriter, Topic
from support.waiting import wait_until


def main(bag_directory: Path, max_file_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    writer = BagWriter(bag_directory)
    topic = Topic("/numbers", "std_msgs/msg/String", "string data")
    for index in itertools.count():
        writer.write(topic, index, b"%08d" % index * 500)
        wait_until(
            lambda: len(writer._queue) <= 100 or writer.error_message, 120, "the queue drains"
        )
        if writer.error_message:
            break
    writer.write(topic, 0, b"late")
    writer.close()
    print(writer.error_message)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))

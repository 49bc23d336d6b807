"""Write the same events in every format, and read them back."""

import bz2
import gzip
import lzma
import struct
import zipfile

import faery
import h5py
import hdf5plugin
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from speck_flow.events.formats.event_messages import DEFINITIONS
from speck_flow.events.recording import ReadOptions, open_recording

WIDTH, HEIGHT = 240, 180
UNIX_TIME_US = 1_700_000_000_000_000
FIELDS = [("t", "<i8"), ("x", "<u2"), ("y", "<u2"), ("p", "u1")]


def make_events(count=600, seed=0, size=(WIDTH, HEIGHT), start_us=1234, max_step_us=40):
    """Return random events. The first is at the far corner, so that `size` can be inferred."""
    rng = np.random.default_rng(seed)
    events = np.zeros(count, FIELDS)
    events["t"] = start_us + np.cumsum(rng.integers(0, max_step_us, count))
    for name, limit in zip("xyp", (*size, 2), strict=True):
        events[name] = rng.integers(0, limit, count)
    events["x"][0], events["y"][0] = size[0] - 1, size[1] - 1
    return events


def shift_timestamps(events, offset_us):
    events = events.copy()
    events["t"] += offset_us
    return events


def to_rows(chunks):
    return [
        row
        for chunk in chunks
        for row in zip(
            *(column.tolist() for column in (chunk.t_us, chunk.x, chunk.y, chunk.polarity)),
            strict=True,
        )
    ]


def read_rows(path, **options):
    """Read `path` with the `ReadOptions` fields `options`, as (t_us, x, y, polarity) tuples."""
    return to_rows(open_recording(path, ReadOptions(**options)).chunks())


def write_npz(path, events, size=(WIDTH, HEIGHT), save=np.savez, **extra_arrays):
    save(
        path,
        **{name: events[name] for name in "txyp"},
        width=size[0],
        height=size[1],
        **extra_arrays,
    )
    return path


def write_compressed_npz(path, events):
    write_npz(path, events, save=np.savez_compressed)


def write_tonic(path, events):
    array = np.zeros(len(events), [("x", "<i2"), ("y", "<i2"), ("t", "<i8"), ("p", "?")])
    for name in "txyp":
        array[name] = events[name]
    np.save(path, array)


def to_matrix(events, order="xytp"):
    values = {"t": events["t"] / 1e6, "p": events["p"] * 2.0 - 1}
    return np.column_stack([values.get(name, events[name]) for name in order])


def write_tinycmax(path, events):
    with h5py.File(path, "w") as file:
        for name, dtype in zip("txyp", ("u4", "u2", "u2", "?"), strict=True):
            file.create_dataset(
                f"events/{name}", data=events[name].astype(dtype), **hdf5plugin.Zstd()
            )
        file.attrs["sensor_size"] = (HEIGHT, WIDTH)


def write_event_flow(path, events):
    with h5py.File(path, "w") as file:
        for name, values in zip("xytp", to_matrix(events).T, strict=True):
            file[f"events/{name}s"] = values > 0 if name == "p" else values
        file["flow_dt1/frame0"] = np.zeros((2, 4, 4))
        file.attrs.update(t0=events["t"][0] / 1e6, duration=np.ptp(events["t"]) / 1e6)


def write_dsec(path, events):
    with h5py.File(path, "w") as file:
        file["t_offset"], file["ms_to_idx"] = 1000, [0]
        for name in "txyp":
            values = (events["t"] - 1000).astype("u4") if name == "t" else events[name]
            file.create_dataset(f"events/{name}", data=values, **hdf5plugin.Blosc("zstd"))


def write_mvsec(path, events):
    with h5py.File(path, "w") as file:
        file["davis/left/events"] = to_matrix(events)
        file["davis/right/events"] = to_matrix(events[:7])
        file["davis/left/imu"] = [[0, -9.8, 0, 0.1, 0.2, 0.3]]
        file["davis/left/imu_ts"] = [0.002]


def write_aedat2(path, events, chip="DAVIS240C", other_records=()):
    x, y, p = (events[name].astype(np.int64) for name in "xyp")
    if chip == "DVS128":
        addresses = (127 - y) << 8 | (127 - x) << 1 | (1 - p)
    else:
        addresses = (HEIGHT - 1 - y) << 22 | (WIDTH - 1 - x) << 12 | p << 11
    records = np.column_stack([addresses, events["t"]]).astype(">u4").tobytes()
    header = f"#!AER-DAT2.0\r\n# AEChip: some.package.{chip}\r\n".encode()
    path.write_bytes(header + records + np.array(other_records, ">u4").tobytes())


def write_with_faery(path, events, **options):
    stream = faery.events_stream_from_array(events.astype(faery.EVENTS_DTYPE), (WIDTH, HEIGHT))
    stream.to_file(path, zero_t0=False, **options)


def write_csv(path, events):
    with path.open("w") as stream:
        stream.write("x,y,t,p\n")
        stream.writelines(f"{x},{y},{t},{p}\n" for t, x, y, p in events.tolist())


def write_compressed_csv(path, events, compress=gzip.compress):
    write_csv(path, events)
    path.write_bytes(compress(path.read_bytes()))


def write_zip(path, events):
    """Write the layout of the Event Camera Dataset."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("scene/imu.txt", "0.1 0 0 9.8 0 0 0\n")
        with archive.open("scene/events.txt", "w") as stream:
            np.savetxt(stream, to_matrix(events, "txyp"), "%.9f %d %d %d")


def write_metavision_hdf5(path, events, size=(WIDTH, HEIGHT)):
    with h5py.File(path, "w") as file:
        file["CD/events"] = events[["x", "y", "p", "t"]]
        file["EXT_TRIGGER/events"] = np.zeros(2, [("p", "<i2"), ("t", "<i8"), ("id", "<i2")])
        file.attrs["geometry"] = "{}x{}".format(*size)


def write_v2e(path, events, size=(WIDTH, HEIGHT)):
    x, y, p = (events[name].astype(np.int64) for name in "xyp")
    x, y = size[0] - 1 - x, size[1] - 1 - y
    addresses = y << 11 | x << 1 | p if size == (640, 480) else y << 22 | x << 12 | p << 11
    header = b"#!AER-DAT2.0\r\n# created by AEDat2Output in v2e\r\n"
    path.write_bytes(header + np.column_stack([addresses, events["t"]]).astype(">u4").tobytes())


def write_aedat3(path, events):
    """Write events, then one invalidated event, a special event and an IMU sample."""

    def pack_packet(packet_type, records, overflow_count=0):
        fields = (packet_type, 1, records[0].nbytes, 4, overflow_count, *[len(records)] * 3)
        return struct.pack("<HHIIIIII", *fields) + records.tobytes()

    t, x, y, p = (events[name].astype(np.int64) for name in "txyp")
    records = np.column_stack([x << 17 | y << 2 | p << 1 | 1, t % 2**31]).astype("<u4")
    imu = np.array([(1, 2000, (0, 0, 1, 10, 20, 30, 25))], "<u4,<u4,7<f4")
    path.write_bytes(
        b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DAVIS240C\r\n#!END-HEADER\r\n"
        + pack_packet(1, records, int(t[0]) >> 31)
        + pack_packet(1, np.array([[2, 0]], "<u4"))
        + pack_packet(0, np.array([[1, 0]], "<u4"))
        + pack_packet(3, imu)
    )


def write_aedat4_streams(path, streams):
    """Write uncompressed AEDAT 4 with no index, from (type identifier, source, events) tuples."""
    nodes, packets = "", b""
    for stream_id, (identifier, source, events) in enumerate(streams):
        values = {"typeIdentifier": identifier, "source": source, "sizeX": WIDTH, "sizeY": HEIGHT}
        attributes = "".join(f'<attr key="{key}">{value}</attr>' for key, value in values.items())
        nodes += f'<node name="{stream_id}">{attributes}</node>'
        # Root offset, identifier, vtable, table, vector
        buffer = struct.pack("<I4s3H2xiII", 16, identifier.encode(), 6, 8, 4, 8, 4, len(events))
        buffer += b"".join(struct.pack("<qhhB3x", *event) for event in events.tolist())
        packets += struct.pack("<iII", stream_id, len(buffer) + 4, len(buffer)) + buffer
    xml = f'<dv><node name="outInfo">{nodes}</node></dv>'.encode()
    header = struct.pack("<I4s5H2xiII", 20, b"IOHE", 10, 8, 0, 0, 4, 12, 4, len(xml)) + xml
    path.write_bytes(b"#!AER-DAT4.0\r\n" + struct.pack("<I", len(header)) + header + packets)


def write_nmnist(path, events):
    rows = events.tolist()
    path.write_bytes(
        b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3, "big") for t, x, y, p in rows)
    )


def encode_evt2(events):
    """Return a TIME_HIGH word and an event word for each event."""
    t, x, y, p = (events[name].astype(np.int64) for name in "txyp")
    words = [8 << 28 | (t >> 6) % 2**28, p << 28 | (t & 63) << 22 | x << 11 | y]
    return np.column_stack(words).astype("<u4").ravel()


def encode_evt3(events):
    """Return TIME_HIGH, TIME_LOW, row and event words for each event."""
    t, x, y, p = (events[name].astype(np.int64) for name in "txyp")
    words = [0x8000 | t >> 12 & 0xFFF, 0x6000 | t & 0xFFF, y, 0x2000 | p << 11 | x]
    return np.column_stack(words).astype("<u2").ravel()


def write_raw(path, header_line, words):
    path.write_bytes(f"% {header_line}\n% end\n".encode() + words.tobytes())
    return path


def write_evt21(path, events, endianness="little"):
    aligned = events.copy()
    aligned["x"] &= 0xFFE0
    masks = np.repeat(1 << (events["x"].astype(np.int64) & 31), 2)
    halves = np.column_stack([masks, encode_evt2(aligned)]).astype("<u4")
    halves = halves[:, ::-1] if endianness == "legacy" else halves
    write_raw(path, f"format EVT21;endianness={endianness};height={HEIGHT};width={WIDTH}", halves)


class BagBuilder:
    """Collects messages, then writes a ROS 1 bag if the path ends in .bag, else a ROS 2 one."""

    def __init__(self, path):
        self.path, self.is_ros1, self.messages = path, path.suffix == ".bag", []
        self.store = get_typestore(Stores.ROS1_NOETIC if self.is_ros1 else Stores.ROS2_HUMBLE)
        for name, definition in DEFINITIONS.items():
            self.store.register(get_types_from_msg(definition, name))

    def make_message(self, name, *values):
        return self.store.types[name.replace("/", "/msg/")](*values)

    def make_time(self, t_us):
        return self.make_message("builtin_interfaces/Time", t_us // 10**6, t_us % 10**6 * 1000)

    def add_message(self, topic, name, t_us, *values, frame="dvs"):
        header = self.make_message(
            "std_msgs/Header", *[0] * self.is_ros1, self.make_time(t_us), frame
        )
        self.messages.append((topic, self.make_message(name, header, *values)))

    def add_events(self, events, topic="/dvs/events", events_per_message=97):
        self.add_message(topic, "dvs_msgs/EventArray", 0, HEIGHT, WIDTH, [])
        for index, start in enumerate(range(0, len(events), events_per_message)):
            rows = events[start : start + events_per_message].tolist()
            items = [
                self.make_message("dvs_msgs/Event", x, y, self.make_time(t), p)
                for t, x, y, p in rows
            ]
            # Frame names of every length exercise CDR's padding.
            frame = "c" * (index % 5)
            self.add_message(
                topic, "dvs_msgs/EventArray", rows[0][0], HEIGHT, WIDTH, items, frame=frame
            )
        return self

    def add_packet(
        self,
        encoding,
        payload,
        t_us=0,
        time_base_ns=0,
        topic="/dvs/events",
        name="event_camera_msgs/EventPacket",
    ):
        values = (HEIGHT, WIDTH, 0, time_base_ns, encoding, False, np.frombuffer(payload, "u1"))
        self.add_message(topic, name, t_us, *values)
        return self

    def add_imu(self, t_us, gyro_rad_s):
        orientation = self.make_message("geometry_msgs/Quaternion", 0.0, 0.0, 0.0, 1.0)
        rate, acceleration = (
            self.make_message("geometry_msgs/Vector3", *xyz) for xyz in (gyro_rad_s, (0, 0, 9))
        )
        covariance = np.zeros(9)
        self.add_message(
            "/dvs/imu",
            "sensor_msgs/Imu",
            t_us,
            orientation,
            covariance,
            rate,
            covariance,
            acceleration,
            covariance,
        )
        return self

    def write(self, idl=None, **options):
        serialize = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        if self.is_ros1:
            writer = rosbag1.Writer(self.path)
        else:
            writer = rosbag2.Writer(self.path, version=8, **options)
        with writer:
            connections = {}
            for index, (topic, message) in enumerate(self.messages):
                name = message.__msgtype__
                if topic not in connections:
                    custom_types = idl and {"msgdef": idl, "rihs01": self.store.hash_rihs01(name)}
                    types = custom_types or {"typestore": self.store}
                    connections[topic] = writer.add_connection(topic, name, **types)
                writer.write(connections[topic], index + 1, serialize(message, name))
        return self.path


def write_evt3_bag(path, events, packet_bytes=202):
    raw = path.with_suffix(".payload.raw")
    write_with_faery(raw, events, version="evt3")
    payload = raw.read_bytes()
    while payload.startswith(b"% "):
        payload = payload[payload.index(b"\n") + 1 :]
    raw.unlink()
    bag = BagBuilder(path)
    for start in range(0, len(payload), packet_bytes):
        bag.add_packet("evt3", payload[start : start + packet_bytes])
    bag.write()


def write_mono_bag(path, events, name="event_camera_msgs/EventPacket", **options):
    t, x, y, p = (events[name].astype(np.uint64) for name in "txyp")
    words = (t - 1000) * 1000 | x << 32 | y << 48 | p << 63
    BagBuilder(path).add_packet("mono", words.tobytes(), time_base_ns=1_000_000, name=name).write(
        **options
    )


def write_idl_bag(path, events):
    """Write MCAP as some rosbag2 releases do: IDL definitions, and no storage identifier."""
    members = {
        "event_camera_msgs/msg/EventPacket": "std_msgs::msg::Header header; uint32 height; "
        "uint32 width; uint64 seq; uint64 time_base; string encoding; boolean is_bigendian; "
        "sequence<uint8> events;",
        "std_msgs/msg/Header": "builtin_interfaces::msg::Time stamp; string frame_id;",
        "builtin_interfaces/msg/Time": "int32 sec; uint32 nanosec;",
    }
    idl = ""
    for name, fields in members.items():
        package, _, struct = name.split("/")
        idl += f'{"=" * 80}\nIDL: {name}\n// generated\n\n#include "other/msg/Type.idl"\n\n'
        idl += f"module {package} {{ module msg {{ struct {struct} {{ {fields} }}; }}; }};\n"
    write_mono_bag(path, events, idl=idl, storage_plugin=rosbag2.StoragePlugin.MCAP)
    metadata = path / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("identifier: mcap", 'identifier: ""'))


WRITERS = {
    "own.npz": write_npz,
    "compressed.npz": write_compressed_npz,
    "matrix.npz": lambda path, events: np.savez(path, events=to_matrix(events, "txyp")),
    "tonic.npy": write_tonic,
    "matrix.npy": lambda path, events: np.save(path, to_matrix(events)),
    "column_major.npy": lambda path, events: np.save(path, np.asfortranarray(to_matrix(events))),
    "transposed.npy": lambda path, events: np.save(path, to_matrix(events).T.copy()),
    "tinycmax.h5": write_tinycmax,
    "event_flow.h5": write_event_flow,
    "dsec.h5": write_dsec,
    "mvsec.hdf5": write_mvsec,
    "davis.aedat": write_aedat2,
    "dv.aedat4": write_with_faery,
    "evt2.raw": lambda path, events: write_with_faery(path, events, version="evt2"),
    "evt3.raw": lambda path, events: write_with_faery(path, events, version="evt3"),
    "cd.dat": write_with_faery,
    "stream.es": write_with_faery,
    "speck.csv": write_csv,
    "uzh.txt": lambda path, events: np.savetxt(path, to_matrix(events, "txyp"), "%.9f %d %d %d"),
    "savetxt.txt": lambda path, events: np.savetxt(path, to_matrix(events, "txyp")),
    "dvs_msgs.bag": lambda path, events: BagBuilder(path).add_events(events).write(),
    "dvs_msgs_sqlite": lambda path, events: BagBuilder(path).add_events(events).write(),
    "idl_mcap": write_idl_bag,
    "dvs_msgs_mcap": lambda path, events: (
        BagBuilder(path).add_events(events).write(storage_plugin=rosbag2.StoragePlugin.MCAP)
    ),
    "evt3.bag": write_evt3_bag,
    "mono_sqlite": write_mono_bag,
    "old_type.bag": lambda path, events: write_mono_bag(
        path, events, "event_array_msgs/EventArray"
    ),
    "zstd.aedat4": lambda path, events: write_with_faery(path, events, compression=("zstd", 1)),
    "pose.aedat4": lambda path, events: write_aedat4_streams(
        path, [("POSE", "dvs", events[:3]), ("EVTS", "dvs", events)]
    ),
    "caer.aedat": write_aedat3,
    "v2e.aedat": write_v2e,
    "evt21.raw": write_evt21,
    "evt21_legacy.raw": lambda path, events: write_evt21(path, events, "legacy"),
    "unnamed_evt2.raw": lambda path, events: write_raw(path, "system_ID 21", encode_evt2(events)),
    "unnamed_evt3.raw": lambda path, events: write_raw(path, "system_ID 48", encode_evt3(events)),
    "version1.dat": lambda path, events: write_with_faery(path, events, version="dat1"),
    "nmnist.bin": write_nmnist,
    "metavision.hdf5": write_metavision_hdf5,
    "sinabs.npy": lambda path, events: np.save(
        path, events.astype([*FIELDS[:3], ("channel", "u2")])
    ),
    "events.csv.gz": write_compressed_csv,
    "events.csv.bz2": lambda path, events: write_compressed_csv(path, events, bz2.compress),
    "events.csv.xz": lambda path, events: write_compressed_csv(path, events, lzma.compress),
    "dataset.zip": write_zip,
}

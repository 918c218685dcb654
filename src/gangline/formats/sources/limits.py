"""How much input is taken. Together these keep what a small file or an endless stream can cost under 4 GiB."""

MIB, GIB = 2**20, 2**30

MAX_FILE_BYTES = 8 * GIB
MAX_STREAM_BYTES = 3 * GIB  # of a pipe or an archive, whose size is known only once it has been read
MAX_PACKED_BYTES = 256 * MIB
MAX_PACKING_RATIO = 300  # objects differ in name and UID, which keeps even the dullest dump under this
FREELY_UNPACKED_BYTES = 64 * MIB  # up to here the ratio is not looked at
MAX_ZIP_MEMBERS = 1_000

MAX_YAML_BYTES = 32 * MIB
MAX_YAML_VALUES = 3_000_000
MAX_YAML_DEPTH = 100

MAX_SETTINGS_BYTES = MIB  # what a ConfigMap holds

MAX_OBJECTS = 2_000_000
MAX_OBJECT_BYTES = 16 * MIB  # ten times what etcd takes, to allow for indentation
MAX_LIST_DEPTH = 8


def in_words(size: int) -> str:
    return f"{size // MIB:,} MiB" if size % GIB else f"{size // GIB} GiB"

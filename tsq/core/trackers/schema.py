"""The few fields of TensorBoard's and W&B's messages that hold figures. protobuf skips the rest."""

import functools
from typing import Any

# Each field is its number, its name and its type. A type that ends in `*` repeats.
_MESSAGES = {
    # From TensorFlow's event.proto, summary.proto and tensor.proto.
    "Event": [(1, "wall_time", "double"), (2, "step", "int64"), (5, "summary", "Summary")],
    "Summary": [(1, "values", "Value*")],
    "Value": [
        (1, "tag", "bytes"),
        (2, "simple_value", "float"),
        (8, "tensor", "Tensor"),
        (9, "metadata", "Metadata"),
    ],
    "Metadata": [(1, "plugin", "Plugin")],
    "Plugin": [(1, "name", "bytes")],
    "Tensor": [
        (1, "dtype", "int32"),
        (4, "content", "bytes"),
        (5, "floats", "float*"),
        (6, "doubles", "double*"),
    ],
    # From wandb_internal.proto.
    "Record": [(2, "history", "Items"), (3, "summary", "Items")],
    "Items": [(1, "items", "Item*")],
    "Item": [(1, "key", "string"), (2, "nested_key", "string*"), (16, "json", "string")],
}


@functools.cache
def message(name: str) -> Any:
    """Return a message's class. Only a runner whose job writes such a file imports protobuf."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    Field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="trackers.proto")
    for message_name, fields in _MESSAGES.items():
        described = file.message_type.add(name=message_name)
        for number, field_name, kind in fields:
            label = Field.LABEL_REPEATED if kind.endswith("*") else Field.LABEL_OPTIONAL
            field = described.field.add(name=field_name, number=number, label=label)
            if (kind := kind.removesuffix("*")) in _MESSAGES:
                field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(Field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))

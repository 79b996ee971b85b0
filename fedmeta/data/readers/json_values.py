"""JSON values as the text that a CSV file would hold."""

from fedmeta.data.readers.layout import PERSON, key_of

_LARGEST_EXACT_FLOAT = 2**53


def as_text(value: object, role: str) -> str | None:
    if isinstance(value, str):
        # Text cut short can end in half an emoji, which JSON can spell and UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="replace").decode()
    if value is None or role == "next":
        return None
    if role == "label" and isinstance(value, list):
        return ";".join(as_text(each, role) or "" for each in value)
    if isinstance(value, list | dict) and not role.startswith(PERSON):
        raise ValueError(f"{key_of(role)} holds a JSON list or object; it must be text")
    if isinstance(value, float) and value.is_integer():
        if role in ("client", "record") and abs(value) >= _LARGEST_EXACT_FLOAT:
            raise ValueError(f"the {role} id {value} has lost its last digits; export ids as text")
        return str(int(value))  # pandas writes 7.0 for 7
    return str(value)

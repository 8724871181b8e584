"""The stored types of these tests, laid out by hand."""

from cassorm.protocol.layout import ConstraintLayout, IndexLayout, Layout
from cassorm.store.requests import Row

ACCOUNT = "Account"


def _by(name):
    return lambda row: [(b"", bytes([int(row.props[name])]))]


BY_GROUP = IndexLayout(b"gr", "by_group", _by("group"), shards=2)
BY_BALANCE = IndexLayout(b"ba", "by_balance", _by("balance"), shards=2, covering=True)
BY_TAG = IndexLayout(
    b"ta", "by_tag", lambda row: [(tag.encode(), b"") for tag in row.props["tags"]], shards=1
)
EMAIL = ConstraintLayout(b"em", "Account.email", lambda row: row.props.get("email", "").encode() or None)

MEMO = Layout("Memo")  # another type, which shares the accounts' ids


def accounts(*indexes):
    return Layout(ACCOUNT, indexes, (EMAIL,))


def claim_on(email):
    return EMAIL.claim_key(email.encode())


def draft(key, old=None, type=ACCOUNT, **values):
    """The content of a row, as a session would hand it to `commit`. None removes a value."""
    props = {"balance": 5, "group": 0, "tags": ""} | (old.props if old else {}) | values
    props = {name: str(value) for name, value in props.items() if value is not None}
    # One plain column comes and goes too, so that null cells are written.
    return Row(key, type=old.type if old else type, usecase=props["tags"] or None, props=props)


def content(row):
    return row and (row.type, row.usecase, row.props, row.owner)

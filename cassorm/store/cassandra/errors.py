"""What a failure means: whether to try again, and whether anything may have been written."""

from __future__ import annotations

import enum
import re

import cassandra
from cassandra import ConsistencyLevel
from cassandra.cluster import NoHostAvailable

from cassorm import exc
from cassorm.store.cassandra import driver
from cassorm.store.options import Options
from cassorm.store.requests import NoReply, TooManyTombstones

_SYNTAX_ERROR, _CONFIGURATION_ERROR = 0x2000, 0x2300
_WRAPPING = re.compile(r'Error from server: code=\w+ \[.*?\] message="(.*)"', re.DOTALL)
_MISSING = re.compile(
    r"unconfigured table|(keyspace|table) \S+ does(n't| not) exist|undefined column|ALLOW FILTERING", re.I
)
_TOO_LARGE = re.compile(r"(is|batch) too (large|big)|oversized mutation|longer than maximum", re.I)
_TOMBSTONES = re.compile(r"TOO_MANY_TOMBSTONES|tombstones and aborted")
_TLS_FAULT = re.compile(r"\[SSL: (?!UNEXPECTED_EOF)")
# The server could not read its own tables of roles.
_ROLES_UNREADABLE = re.compile(r"Unable to perform auth|code=1[0-9a-f]{3}")
_FOR_GOOD = (cassandra.InvalidRequest, cassandra.AlreadyExists, cassandra.FunctionFailure)

CREATE_ALL = "Call cassorm.create_all(engine) first, or run `cassorm migrate`."


class Kind(enum.Enum):
    READ = enum.auto()
    SLICE = enum.auto()
    WRITE = enum.auto()
    BATCH = enum.auto()
    CONDITIONAL = enum.auto()
    STATEMENT = enum.auto()  # any CQL at all


def address(options: Options) -> str:
    hosts = (f"[{host}]" if ":" in host else host for host in options.hosts)
    return "Cassandra at " + ", ".join(f"{host}:{options.port}" for host in hosts)


def not_sent(options: Options, reason: str) -> NoReply:
    return NoReply(f"{address(options)} was not asked: {reason}.", refused=True)


def classify(error: Exception, kind: Kind, options: Options) -> Exception:
    """The reply to a request that was sent, and failed."""
    where, reason = address(options), _reason(error)
    if isinstance(error, cassandra.Unavailable):
        return NoReply(
            f"{where} has {error.alive_replicas} live replicas where {error.required_replicas} are needed. "
            "Start the nodes that are down, or lower the keyspace's replication factor.",
            refused=_wrote_nothing(kind, error.consistency),
        )
    if isinstance(error, cassandra.ReadFailure) and _TOMBSTONES.search(reason):
        message = f"{where} met too many tombstones: {reason}."
        return TooManyTombstones(message) if kind is Kind.SLICE else exc.StoreError(message)
    if isinstance(error, cassandra.Unauthorized) and not _ROLES_UNREADABLE.search(reason):
        return exc.StoreError(f"{where} refused: {reason}. Grant the role that permission.")
    if isinstance(error, _FOR_GOOD) or driver.error_code(error) in (_SYNTAX_ERROR, _CONFIGURATION_ERROR):
        if reason.startswith("Guardrail "):
            return exc.StoreError(f"{where} refused: {reason}. Relax that guardrail in cassandra.yaml.")
        if kind is not Kind.STATEMENT and _MISSING.search(reason):
            tables = f"the tables of {options.keyspace}.{options.table}"
            return exc.SchemaError(f"{where} lacks {tables}: {reason}. {CREATE_ALL}")
        if _TOO_LARGE.search(reason):
            return exc.LimitExceeded(f"{where} refused: {reason}. Store less, or raise the server's limit.")
        return exc.StoreError(f"{where} refused: {reason}.")
    return NoReply(f"{where} gave no answer: {reason}.")


def _wrote_nothing(kind: Kind, unavailable_level: int) -> bool:
    # Paxos v1 and v2 count live replicas at the serial level only before they prepare, and come round to
    # that again only if every replica refused the proposal. The same error at the other level can follow
    # the decision. A batch's partitions are counted and sent one by one, so some may have gone.
    if kind is Kind.CONDITIONAL:
        return unavailable_level in (ConsistencyLevel.SERIAL, ConsistencyLevel.LOCAL_SERIAL)
    return kind not in (Kind.BATCH, Kind.STATEMENT)


def classify_connect(error: Exception, options: Options) -> Exception:
    """The reply to every request that waited for a connection in vain."""
    where, causes = address(options), _causes(error)
    for cause in causes:
        reason = _reason(cause)
        if isinstance(cause, cassandra.AuthenticationFailed) and not _ROLES_UNREADABLE.search(str(cause)):
            return exc.StoreError(f"{where} refused the login: {reason}. Check the username and password.")
        if _TLS_FAULT.search(reason):
            return exc.StoreError(
                f"TLS to {where} failed: {reason}. Check that the server offers TLS, that `tls_ca` holds "
                "its certificate's issuer, and that the certificate names the node's IP address."
            )
        if isinstance(cause, driver.ForeignProtocol):
            remedy = "It demands TLS: set tls=true." if cause.is_tls else "Check the port."
            return exc.StoreError(f"{where} cannot be used: {reason}. {remedy}")
    return NoReply(
        f"{where} cannot be reached: {_reason(error)}. Check the host, the port and whether it demands TLS.",
        refused=True,
    )


def _causes(error: Exception) -> list[Exception]:
    if isinstance(error, NoHostAvailable) and isinstance(error.errors, dict) and error.errors:
        return list(error.errors.values())
    return [error]


def _reason(error: Exception) -> str:
    if isinstance(error, cassandra.UnresolvableContactPoints):
        return "the name is unknown"
    if isinstance(error, cassandra.OperationTimedOut):
        return "timed out"
    reasons = []
    for cause in _causes(error):
        wrapped = _WRAPPING.search(str(cause))
        reason = wrapped[1] if wrapped else str(cause).rpartition("Last error: ")[2]
        reasons.append(reason.rstrip(".") or type(cause).__name__)
    return "; ".join(dict.fromkeys(reasons))

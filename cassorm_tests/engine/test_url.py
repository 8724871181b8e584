import ssl
import traceback
from types import SimpleNamespace

import pytest
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from cassorm.engine.url import parse_options, parse_url
from cassorm.store.options import Options

CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
PROVIDER = SimpleNamespace(new_authenticator=None)


def parse(url, **keywords):
    return parse_options(parse_url(url), keywords)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("cassandra://a", Options(hosts=("a",))),
        ("cassandra://a,b.c,a:9142/Shop", Options(hosts=("a", "b.c"), port=9142, keyspace="Shop")),
        ("cassandra://[::1],[::2]:1/", Options(hosts=("::1", "::2"), port=1)),
        ("cassandra://me@corp:p%40?/:@a", Options(hosts=("a",), username="me@corp", password="p@?/:")),
        ("cassandra+embedded://", Options()),
        ("cassandra+embedded:///:memory:?scans=raise", Options(scans="raise")),
        ("cassandra+embedded:////data/a@b.db?table=Things", Options(path="/data/a@b.db", table="things")),
    ],
)
def test_addresses(url, expected):
    assert parse(url) == expected


def test_a_relative_path_is_from_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert parse("cassandra+embedded:///shop.db").path == str(tmp_path / "shop.db")


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("table", "things", "things"),
        ("create_if_missing", "true", True),
        ("tls", "0", False),
        ("replication_factor", "1", 1),
        ("replication_factor", "dc1:3,us-east:2", {"dc1": 3, "us-east": 2}),
        ("app_version", "2.0", "2.0"),
        ("consistency", "local_quorum", "LOCAL_QUORUM"),
        ("local_dc", "dc1", "dc1"),
        ("timeout", "2.5", 2.5),
        ("scans", "raise", "raise"),
    ],
)
def test_an_option_is_the_same_in_the_url_and_as_a_keyword(name, text, value):
    expected = Options(hosts=("a",), **{name: value})
    assert parse(f"cassandra://a?{name}={text}") == parse("cassandra://a", **{name: value}) == expected


def test_a_keyword_overrides_the_url_unless_it_is_none():
    options = parse("cassandra://a?timeout=1&table=t", timeout=2, table=None)
    assert (options.timeout, options.table) == (2, "t")


def test_certificates_imply_tls_and_cannot_contradict_it(tmp_path):
    (ca := tmp_path / "ca.pem").touch()
    assert parse("cassandra://a", tls_ca=ca) == Options(hosts=("a",), tls=True, tls_ca=str(ca))
    assert parse("cassandra://a", ssl_context=CONTEXT).tls is True
    with pytest.raises(ArgumentError, match="'tls_ca' needs TLS"):
        parse("cassandra://a?tls=false", tls_ca=ca)
    with pytest.raises(ArgumentError, match="Load 'tls_ca' into it"):
        parse("cassandra://a", tls_ca=ca, ssl_context=CONTEXT)


BAD_VALUES = {
    "table": ["", "a b", 'a"', "é", "t" * 41, "t\n", 1],
    "create_if_missing": ["maybe", 2, []],
    "replication_factor": [0, -1, True, 1.5, "x", "dc:0", ":3", "a:1,a:2", "a:1,2", {}, {"a": None}, {1: 1}],
    "app_version": ["", 1.0, "\ud800"],
    "consistency": ["ALL", "SERIAL", 4],
    "tls_ca": ["no-such-file.pem", 1],
    "timeout": [0, -1, "nan", "inf", "soon", True, 10**400, []],
    "scans": ["never", False],
    "auth_provider": ["user:secret"],
    "ssl_context": [True],
    "cluster_builder": ["Cluster"],
}


@pytest.mark.parametrize("name", BAD_VALUES)
def test_a_bad_value_names_its_option(name):
    for value in BAD_VALUES[name]:
        with pytest.raises(ArgumentError, match=f"The option '{name}' must be") as caught:
            parse("cassandra://a", **{name: value})
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("cassandra://u:secret@a?consistency=one", "cannot be ONE.*Use QUORUM"),
        ("cassandra://u:secret@a?replicaton_factor=1", "Did you mean 'replication_factor'"),
        ("cassandra://u:secret@a?colour=1", "The options are app_version, consistency"),
        ("cassandra://u:secret@a?ssl_context=1", "as a keyword"),
        ("cassandra://u:secret@a?table=a&table=b", "2 times"),
        ("cassandra://u:secret@a?tls", "'tls' has no value"),
        ("cassandra://a?password=secret", "Credentials go before the host"),
        ("cassandra://u:secret@a:9042,b:9043", "share one port"),
        ("cassandra://u:secret@a:0", "port"),
        ("cassandra://u:secret@a:65536", "port"),
        ("cassandra://u:secret@a:/shop", "port"),
        ("cassandra://u:secret/shop", "port"),
        ("cassandra://u:secret@/shop", "no host"),
        ("cassandra://u:secret@a,,b", "one comma"),
        ("cassandra://u:secret@a/shop.db", r"keyspace must be.*cassandra\+embedded"),
        ("cassandra://secret@a", "both a user and a password"),
        ("cassandra://:secret@a", "both a user and a password"),
        ("cassandra://u:p@secret@a", "%40"),
        ("cassandra://u:p@x:secret@a", "%40"),
        ("cassandra://u:p@x?secret@a", "%40"),
        ("cassandra:/u:secret@a", "no scheme"),
        (b"cassandra://u:secret@a", "must be text"),
        ("postgresql://u:secret@a", "cannot open a postgresql:// URL"),
        ("cassandra+embedded://shop.db", "three slashes"),
        ("cassandra+embedded://u:secret@/shop.db", "no host, port or user"),
        ("cassandra+embedded:///a\0b", "NUL"),
        (make_url("cassandra://u:p@secret@a"), "%40"),
        (make_url("cassandra://u:p@x/secret@a"), "%40"),
        (make_url("cassandra://u:p@x?secret=1@a"), "%40"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, message):
    with pytest.raises(ArgumentError, match=message) as caught:
        parse(url)
    assert "secret" not in "".join(traceback.format_exception(caught.value))
    assert "secret" not in repr(caught.value.__context__)


def test_credentials_come_from_one_place_and_stay_out_of_the_repr():
    assert "secret" not in repr(parse("cassandra://u:secret@a"))
    assert parse("cassandra://a", auth_provider=PROVIDER).auth_provider is PROVIDER
    with pytest.raises(ArgumentError, match="both log in"):
        parse("cassandra://u:secret@a", auth_provider=PROVIDER)

import os
import socket
import threading

import pytest
from cassandra import ConsistencyLevel, OperationTimedOut
from cassandra.query import SimpleStatement
from sqlalchemy import make_url

from cassorm.dev import LaunchError, LocalCluster, kept
from cassorm_tests.dev.keyspaces import connect


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nodes": 0}, "1 to 9 nodes"),
        ({"nodes": 1000}, "1 to 9 nodes"),
        ({"port": 70000}, "1 to 65535"),
        ({"paxos": "v3"}, "v1 or v2"),
        ({"version": "3.11.4"}, "4.1 or 5.0"),
        ({"version": "5.0.9/.."}, "4.1 or 5.0"),
        ({"heap": "lots"}, "such as 512m"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(LaunchError, match=message):
        LocalCluster(**options)


def test_a_cluster_has_no_url_before_it_starts():
    with pytest.raises(LaunchError, match=r"Call start\(\)"):
        _ = LocalCluster().url


def test_a_taken_port_says_what_to_do(temporary):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        with pytest.raises(LaunchError, match=f"Port {port} is taken.*choose another port"):
            LocalCluster(port=port).start()
    assert not os.listdir(temporary)


def test_a_node_that_dies_at_start_shows_its_log(temporary):
    with pytest.raises(LaunchError, match=r"(?s)127\.0\.0\.1 ended with status.*no_such_setting"):
        LocalCluster(settings={"no_such_setting": 1}).start()
    assert not os.listdir(temporary)


def claim(directory, free_port=1, **options):
    return kept.claim(directory, LocalCluster(**options)._config, free_port)


def test_kept_data_serves_one_cluster_at_a_time_and_only_of_its_shape(tmp_path):
    with claim(tmp_path, 20001, nodes=3):
        (tmp_path / "node1" / "data").mkdir(parents=True)
        with pytest.raises(LaunchError, match="Another cluster is running"), claim(tmp_path, nodes=3):
            pass
    for other in {"nodes": 1}, {"nodes": 3, "version": "4.1.10"}:
        with pytest.raises(LaunchError, match=r"3-node cluster of Cassandra 5\.0"), claim(tmp_path, **other):
            pass
    with claim(tmp_path, 20002, nodes=3) as storage_port:
        assert storage_port == 20001
    (tmp_path / "cassorm-cluster.json").write_text("{}")
    with pytest.raises(LaunchError, match="is damaged"), claim(tmp_path, nodes=3):
        pass


def test_files_of_others_are_not_overwritten(tmp_path):
    (tmp_path / "node.p12").write_text("mine")
    with pytest.raises(LaunchError, match=r"node\.p12 is in the way"), claim(tmp_path):
        pass
    assert os.listdir(tmp_path) == ["node.p12"]


def test_three_nodes_through_a_pause_a_crash_and_a_restart(temporary, launch):
    cluster = launch(nodes=3, durable=True, paxos="v2", heap="512m")
    first, second, third = cluster.nodes
    assert make_url(cluster.url).query == {"replication_factor": "3"}
    with connect(cluster.url) as cql:
        hosts = {host.address: host for host in cql.cluster.metadata.all_hosts()}
        paxos = "SELECT value FROM system_views.settings WHERE name = 'paxos_variant'"
        assert [cql.execute(paxos, host=hosts[host]).one().value for host in cluster.hosts] == ["v2"] * 3
        cql.execute("CREATE KEYSPACE k WITH replication={'class':'SimpleStrategy','replication_factor':3}")
        cql.execute("CREATE TABLE k.t (id int PRIMARY KEY)")
        cql.execute(
            SimpleStatement("INSERT INTO k.t (id) VALUES (1)", consistency_level=ConsistencyLevel.ALL)
        )
        second.pause()
        with pytest.raises(OperationTimedOut):
            cql.execute(paxos, host=hosts[second.host], timeout=0.3)
        second.resume()
        assert cql.execute(paxos, host=hosts[second.host]).one().value == "v2"

    first.kill()
    third.kill()
    assert [node.running for node in cluster.nodes] == [False, True, False]
    restart = threading.Thread(target=first.start)  # a node outlives the thread that started it
    restart.start()
    restart.join()
    with connect(cluster.url) as cql:
        assert cql.execute("SELECT id FROM k.t WHERE id = 1").one().id == 1

    if (fork := os.fork()) == 0:
        try:
            cluster.stop()
        finally:
            os._exit(0)
    os.waitpid(fork, 0)
    assert first.running and first.log_file.exists()

    second.pause()
    cluster.stop()
    assert not (first.running or second.running or os.listdir(temporary))
    with pytest.raises(LaunchError, match="has stopped"):
        first.start()

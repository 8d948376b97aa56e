"""Connects redis-py to the servers that redis_peers.lua describes, and serves commands."""
import json
import sys

import redis

TARGET = json.loads(sys.argv[1])
HOST = "127.0.0.1"


class MappedSentinel(redis.Sentinel):
    def discover_master(self, service_name):
        host, port = super().discover_master(service_name)
        announced, actual = TARGET.get("map", (None, None))
        return host, actual if port == announced else port


def connect(**options):
    ports, tls = TARGET["ports"], TARGET.get("tls")
    if tls:
        options.update(ssl=True, ssl_ca_certs=tls["ca"], ssl_certfile=tls["cert"], ssl_keyfile=tls["key"])
    if TARGET["kind"] == "sentinel":
        return MappedSentinel([(HOST, port) for port in ports], **options).master_for("mymaster")
    if TARGET["kind"] == "cluster":
        return redis.RedisCluster(startup_nodes=[redis.cluster.ClusterNode(HOST, port) for port in ports], **options)
    return redis.Redis(HOST, ports[0], **options)


def serve(**commands):
    for line in sys.stdin:
        name, *words = line.rstrip("\n").split("\t")
        print(name, json.dumps(commands[name](*words)), sep="\t", flush=True)

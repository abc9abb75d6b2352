"""Copies Redis keys and project files to and from JSON values, byte for byte.

Bytes that are not UTF-8 become lone surrogates, which JSON escapes.
"""

import redis

CODEC = {"encoding": "utf-8", "errors": "surrogateescape"}


def connect_to_redis(redis_server):
    return redis.Redis(
        port=redis_server.port, protocol=2, decode_responses=True, encoding_errors=CODEC["errors"]
    )


def dump_key(client, key):
    """Yields the Redis commands that recreate `key`."""
    match client.type(key):
        case "string":
            yield ["SET", key, client.get(key)]
        case "hash":
            yield from (["HSET", key, *pair] for pair in sorted(client.hgetall(key).items()))
        case "list":
            yield from (["RPUSH", key, item] for item in client.lrange(key, 0, -1))
        case "set":
            yield ["SADD", key, *sorted(client.smembers(key))]
        case "zset":
            for member, score in client.zrange(key, 0, -1, withscores=True):
                yield ["ZADD", key, f"{score:.17g}", member]
        case "stream":
            for entry_id, fields in client.xrange(key):
                yield ["XADD", key, entry_id, *(part for pair in fields.items() for part in pair)]
    if (ttl_ms := client.pttl(key)) > 0:
        yield ["PEXPIRE", key, ttl_ms]


def restore_keys(redis_server, commands):
    """Replaces the content of `redis_server` with the result of `commands`."""
    with connect_to_redis(redis_server) as client, client.pipeline() as pipeline:
        pipeline.flushall()
        for command in commands:
            pipeline.execute_command(*command)
        pipeline.execute()


def dump_files(directory, patterns):
    """Maps the relative path of each file that matches one of `patterns` to its content."""
    paths = sorted(path for pattern in patterns for path in directory.glob(pattern))
    return {str(path.relative_to(directory)): path.read_bytes().decode(**CODEC) for path in paths}


def restore_files(directory, files):
    for relative_path, content in files.items():
        (path := directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode(**CODEC))


def get_response(client, path):
    """The status and body of `GET path`: parsed if it is JSON, and otherwise as text."""
    response = client.get(path)
    is_json = "json" in response.headers.get("content-type", "")
    return [response.status_code, response.json() if is_json else response.content.decode(**CODEC)]

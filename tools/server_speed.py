"""Measures a running server's total decode speed, by the clock of clients that stream.

    temper serve -m model.gguf &
    python3 tools/server_speed.py --port 8080 --clients 8,32

Each client sends its own prompt of random tokens. The count is of the tokens that arrive while all are decoding: from
when the last gets its first token to when the first gets its last. Compare `temper bench -p 0 -n N -d DEPTH -npl ...`.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import time

Arrivals = list[tuple[float, int]]  # When a chunk came, and the reply's tokens up to it.


async def stream(port: int, request: dict[str, object]) -> Arrivals:
    body = json.dumps(request).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        b"POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    )
    arrivals = []
    last = b""
    async for line in reader:
        last = line if len(line) > 8 else last
        if found := re.search(rb'"predicted_n":(\d+)', line):
            arrivals.append((time.perf_counter(), int(found[1])))
    writer.close()
    if last != b"data: [DONE]\n":
        raise SystemExit(f"the server answered {last.decode()}")
    return arrivals


async def total_speed(port: int, clients: int, depth: int, fields: dict[str, object]) -> float:
    prompts = [random.choices(range(256), k=depth) for _ in range(clients)]
    replies = await asyncio.gather(*(stream(port, fields | {"prompt": prompt}) for prompt in prompts))
    start, end = max(reply[0][0] for reply in replies), min(reply[-1][0] for reply in replies)
    if end <= start:
        raise SystemExit(f"{clients} clients never decoded at once: raise the server's -np and -c, or --tokens")

    def tokens_by(moment: float) -> int:
        return sum(max(count for when, count in reply if when <= moment) for reply in replies)

    return (tokens_by(end) - tokens_by(start)) / (end - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, required=True, help="of a server on this machine")
    parser.add_argument("--clients", default="8,32")
    parser.add_argument("--depth", type=int, default=512, help="tokens in each prompt")
    parser.add_argument("--tokens", type=int, default=128, help="tokens in each reply")
    parser.add_argument("--rounds", type=int, default=3, help="after one that is not counted")
    parser.add_argument("--fields", type=json.loads, default={}, help="more members of each request, as JSON")
    args = parser.parse_args()
    fields = {"stream": True, "timings_per_token": True, "ignore_eos": True, "max_tokens": args.tokens} | args.fields
    for clients in map(int, args.clients.split(",")):
        speeds = [asyncio.run(total_speed(args.port, clients, args.depth, fields)) for _ in range(1 + args.rounds)]
        print(f"{clients} clients: {statistics.median(speeds[1:]):.0f} tokens a second", flush=True)


if __name__ == "__main__":
    main()

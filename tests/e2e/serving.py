"""Starts `temper serve` on a free port of the loopback address, and talks to it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "hello"}]
PATIENCE = 120  # Seconds. Only a stall takes that long.


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def events(response):
    """The data of a stream's events. The last is "[DONE]", unless there was an error."""
    for line in response:
        if line.startswith(b"data: "):
            yield "[DONE]" if line == b"data: [DONE]\n" else json.loads(line[6:])


class Server:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path
        self.port = int(self.await_log(r"listening on http://127\.0\.0\.1:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def log(self):
        return self.log_path.read_text(errors="replace")

    def await_log(self, pattern):
        wait_for(lambda: re.search(pattern, self.log()) or self.process.poll() is not None)
        found = re.search(pattern, self.log())
        assert found, self.log()
        return found

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, whose answer has not been read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def __call__(self, path, body=None, status=200, **options):
        """The answer's JSON, or for a failure the error in it."""
        with contextlib.closing(self.send(path, body, **options)) as connection:
            response = connection.getresponse()
            answer = json.loads(response.read())
        assert response.status == status, answer
        return answer if status == 200 else answer["error"]

    def stream(self, path, body):
        with contextlib.closing(self.send(path, body | {"stream": True})) as connection:
            *chunks, last = events(connection.getresponse())
        assert last == "[DONE]"
        return chunks

    def metrics(self):
        with contextlib.closing(self.send("/metrics")) as connection:
            lines = connection.getresponse().read().decode().splitlines()
        return {line.split()[0].split(":")[1]: float(line.split()[1]) for line in lines if line[0] != "#"}

    def await_metrics(self, **wanted):
        return wait_for(lambda: now if wanted.items() <= (now := self.metrics()).items() else None)


@contextlib.contextmanager
def serving(temper, *flags, ready=True):
    """A server that must exit cleanly at the end."""
    with tempfile.NamedTemporaryFile() as log:
        command = [temper.path, "serve", "--host", "127.0.0.1", "--port", 0, "--drain-timeout", 1, *flags]
        process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            server = Server(process, Path(log.name))
            if ready:
                server.await_log(" is ready: ")
            yield server
            process.terminate()
            assert process.wait(PATIENCE) == 0, server.log()[-5000:]
        finally:
            process.kill()
            process.wait()


def assemble(chunks):
    """The one choice that a chat stream adds up to. A call's id and name must come just once."""
    message, calls = {"role": "assistant", "content": ""}, []
    for delta in (chunk["choices"][0]["delta"] for chunk in chunks):
        for key in {"content", "reasoning_content"} & {key for key in delta if delta[key]}:
            message[key] = message.get(key, "") + delta[key]
        for call in delta.get("tool_calls", []):
            first = call["index"] == len(calls)
            assert ("id" in call) == ("name" in call["function"]) == first
            if first:
                calls.append({"name": call["function"]["name"], "arguments": ""})
            calls[call["index"]]["arguments"] += call["function"]["arguments"]
    assert [chunk for chunk in chunks if chunk["choices"][0]["finish_reason"]] == chunks[-1:]
    return message, calls, chunks[-1]["choices"][0]["finish_reason"]


def write_scripted_model(path, synth, text, controls=()):
    """A model that answers anything with `text`, a byte at a time, but for `controls`, which are control tokens."""
    import gguf
    import numpy as np

    metadata = synth.tokenizer_metadata(260)
    usual, tokens, types = metadata["tokenizer.ggml.tokens"], [], []
    for part in re.split(f"({'|'.join(map(re.escape, controls))})", text) if controls else [text]:
        pieces = [part] if part in controls else [usual[byte] for byte in part.encode()]
        tokens += pieces
        types += [3 if part in controls else 1] * len(pieces)
    count = len(tokens)  # The script comes first: of tokens that are spelled alike, a prompt gets the last.
    metadata["tokenizer.ggml.tokens"][:0] = tokens
    metadata["tokenizer.ggml.token_type"][:0] = types
    for role in ["bos", "eos"]:
        metadata[f"tokenizer.ggml.{role}_token_id"] += count

    # The block adds nothing, so a token's logits are the head's column for its place in the script.
    width, script = 512, [*range(count), metadata["tokenizer.ggml.eos_token_id"]]
    embedding, head = np.zeros((2, count + 260, width), np.float32)
    embedding[count:, 0] = 1
    embedding[script[:-1], range(1, len(script))] = 1
    head[script, range(len(script))] = 2
    tensors = {"token_embd": embedding, "output": head}
    tensors |= {name: np.ones(width, np.float32) for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]}
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        tensors[f"blk.0.{name}"] = np.zeros((width, width), np.float32)

    writer = gguf.GGUFWriter(path, "llama")
    sizes = {"block_count": 1, "context_length": 8192, "embedding_length": width, "feed_forward_length": width}
    for key, value in (sizes | {"attention.head_count": 8}).items():
        writer.add_uint32(f"llama.{key}", value)
    writer.add_float32("llama.attention.layer_norm_rms_epsilon", 1e-6)
    for key, value in metadata.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path

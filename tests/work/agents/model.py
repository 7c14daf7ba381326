"""A scripted model on loopback. It speaks enough of Anthropic's and OpenAI's APIs for Claude Code and Codex."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from uuid import uuid4

INPUT_TOKENS, OUTPUT_TOKENS = 900, 100  # of each reply


class Write(NamedTuple):
    path: str
    text: str


class Shell(NamedTuple):
    command: str


class Call(NamedTuple):
    """A tool of Longpole's MCP server."""

    tool: str
    arguments: dict


class Refuse(NamedTuple):
    status: int
    seconds: float = 0  # a usage limit, which refuses every request for so long
    message: str = "Not now."


class Conversation(NamedTuple):
    prompts: list  # one for each run of the agent in this conversation
    results: list  # of the tool calls since the last prompt


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or ())


class Anthropic:
    @staticmethod
    def entries(request):
        for message in request["messages"]:
            content = message["content"]
            for part in [{"text": content}] if isinstance(content, str) else content:
                if part.get("type") == "tool_result":
                    yield "result", _text(part.get("content"))
                elif message["role"] == "user":
                    yield "prompt", part.get("text", "")

    @staticmethod
    def reply(step, request):
        match step:
            case Write(path, text):
                name, arguments = "Write", {"file_path": path, "content": text}
            case Shell(command):
                name, arguments = "Bash", {"command": command}
            case Call(tool, arguments):
                name = f"mcp__longpole__{tool}"
        if isinstance(step, str):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": step}
        else:
            block = {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        message = {"id": f"msg_{uuid4().hex}", "role": "assistant", "model": request["model"], "content": []}
        stop = {"stop_reason": "end_turn" if isinstance(step, str) else "tool_use"}
        return {
            "message_start": {"message": message | {"usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 0}}},
            "content_block_start": {"index": 0, "content_block": block},
            "content_block_delta": {"index": 0, "delta": delta},
            "content_block_stop": {"index": 0},
            "message_delta": {"delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
            "message_stop": {},
        }

    @staticmethod
    def refusal(reset):
        limit = {"anthropic-ratelimit-unified-status": "rejected", "anthropic-ratelimit-unified-reset": reset}
        error = {"type": "rate_limit_error" if reset else "api_error", "message": "Not now."}
        return {"x-should-retry": "false"} | (limit if reset else {}), {"type": "error", "error": error}


class OpenAI:
    @staticmethod
    def entries(request):
        for item in request["input"]:
            if item.get("type") == "function_call_output":
                yield "result", _text(item["output"])
            elif item.get("role") == "user":
                yield "prompt", _text(item["content"])

    @staticmethod
    def reply(step, request):
        item = {"type": "function_call", "call_id": uuid4().hex}
        match step:
            case Write(path, text):
                command = f"cat > '{path}' <<'END'\n{text.rstrip()}\nEND"
                item |= {"name": "exec_command", "arguments": json.dumps({"cmd": command, "login": False})}
            case Shell(command):
                item |= {"name": "exec_command", "arguments": json.dumps({"cmd": command, "login": False})}
            case Call(tool, arguments):
                item |= {"namespace": "mcp__longpole", "name": tool, "arguments": json.dumps(arguments)}
            case _:
                item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step}]}
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        usage["total_tokens"] = sum(usage.values())
        return {
            "response.output_item.done": {"item": item},
            "response.completed": {"response": {"id": uuid4().hex, "usage": usage}},
        }

    @staticmethod
    def refusal(reset):
        limit = {"type": "usage_limit_reached", "resets_at": reset}
        return {}, {"error": limit if reset else {"type": "invalid_request_error", "message": "Not now."}}


class Model(ThreadingHTTPServer):
    """`script` gets the Conversation and returns the next step. Text is the final message.

    Only a user's message that holds `marker` counts as a prompt, since the agents add messages of their own.
    """

    def __init__(self, script, marker="# Your task"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.marker = script, marker
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset, self.replies, self.refused = 0, 0, 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        model, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count_tokens" in self.path:
            return self.answer(200, {}, json.dumps({"input_tokens": 1}))
        api, seen = Anthropic if "messages" in request else OpenAI, Conversation([], [])
        for kind, text in api.entries(request):
            if kind == "result":
                seen.results.append(text)
            elif model.marker in text:
                seen.prompts.append(text)
                seen.results.clear()
        step = Refuse(429) if time.time() < model.reset else model.script(seen)
        if isinstance(step, Refuse):
            model.refused += 1
            model.reset = int(time.time() + step.seconds) if step.seconds else model.reset
            headers, body = api.refusal(model.reset if step.status == 429 else None)
            body["error"]["message"] = step.message
            return self.answer(step.status, {"Content-Type": "application/json"} | headers, json.dumps(body))
        model.replies += 1
        events = api.reply(step, request).items()
        stream = "".join(f"event: {name}\ndata: {json.dumps({'type': name} | data)}\n\n" for name, data in events)
        return self.answer(200, {"Content-Type": "text/event-stream"}, stream)

    def answer(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body.encode())}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

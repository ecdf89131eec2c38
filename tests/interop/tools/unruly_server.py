"""An MCP server that does what well-behaved ones do not. Its argument says how it misbehaves."""

import json
import os
import signal
import subprocess
import sys
import time

mode = sys.argv[1]
PAGES = [["echo", "read_file"], ["a.b", "a_b", "x" * 100], ["die", "hang", "refuse", "flood"]]

if mode == "crash":
    sys.exit("\x1b[31mno such database\x1b[0m")
if mode in ("stubborn", "mute", "litter"):
    subprocess.Popen(["sleep", "600"])
if mode == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if mode == "mute":
    time.sleep(600)
print("A banner that is not JSON", flush=True)
print("noise " * 50_000, file=sys.stderr, flush=True)

for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    if mode == "modern" and "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
        versions = {"supported": ["2026-07-28"], "requested": "2025-11-25"}
        reply = {"error": {"code": -32022, "message": "Unsupported protocol version", "data": versions}}
    elif method == "server/discover" and mode != "modern":
        sys.exit("Input should be 'initialize'")  # as a server on an early Python SDK does
    elif method == "server/discover":
        reply = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    elif method == "initialize":
        info = {"name": "unruly", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list" and sys.argv[2:]:  # a file of tools
        with open(sys.argv[2]) as file:
            reply = {"result": {"tools": json.load(file)}}
    elif method == "tools/list":
        page = int(params.get("cursor", 0))
        reply = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in PAGES[page]]}}
        if page + 1 < len(PAGES) or mode == "endless":
            reply["result"]["nextCursor"] = str((page + 1) % len(PAGES))
    elif method != "tools/call" or params["name"] == "hang":
        continue
    elif params["name"] == "die":
        print("\nout of memory", file=sys.stderr, flush=True)
        os._exit(3)
    elif params["name"] == "refuse":
        reply = {"error": {"code": -32602, "message": "no such row"}}
    elif verbatim := (params.get("arguments") or {}).get("reply"):
        print(json.dumps({"jsonrpc": "2.0", "method": "unruly/event"}))
        reply = json.loads(verbatim)
    else:
        text = "x" * 2**26 if params["name"] == "flood" else json.dumps([params["name"], params.get("arguments")])
        reply = {"result": {"content": [{"type": "text", "text": text}]}}
    if mode == "modern" and "result" in reply:
        reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
if mode == "stubborn":
    time.sleep(600)

"""A bare client of `opspec lsp`, which counts in UTF-16 as VS Code does."""

import json
import queue
import subprocess
import sys
import threading

PATIENCE = 60  # seconds
# The server, with a last word on what it imported.
SERVER = """
import sys
from opspec.__main__ import main
try:
    main()
finally:
    print("imported:", sorted({"torch", "numpy"} & set(sys.modules)), file=sys.stderr)
"""


class Client:
    def __init__(self, root, *options):
        command, pipe = [sys.executable, "-c", SERVER, "lsp", *options], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self.messages, self.asked = queue.SimpleQueue(), 0
        self.versions, self.published, self.refreshes = {}, {}, 0
        threading.Thread(target=self._listen, daemon=True).start()
        abilities = {"workspace": {"inlayHint": {"refreshSupport": True}}}
        self.request("initialize", processId=None, rootUri=root.as_uri(), capabilities=abilities)
        self.notify("initialized")

    def _listen(self):
        stream = self.process.stdout
        while header := stream.readline():
            while stream.readline().strip():
                pass
            self.messages.put(json.loads(stream.read(int(header.split(b":")[1]))))

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self.process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.process.stdin.flush()

    def _next(self):
        message = self.messages.get(timeout=PATIENCE)
        if message.get("method") == "textDocument/publishDiagnostics":
            self.published[message["params"]["uri"]] = message["params"]
        elif message.get("method") == "workspace/inlayHint/refresh":
            self.refreshes += 1
            self._send(id=message["id"], result=None)
        else:
            assert "method" not in message, message
        return message

    def notify(self, method, **params):
        self._send(method=method, params=params)

    def request(self, method, **params):
        self.asked += 1
        self._send(id=self.asked, method=method, **({"params": params} if params else {}))
        while (message := self._next()).get("id") != self.asked or "method" in message:
            pass
        assert "error" not in message, message
        return message["result"]

    def write(self, file, text):
        """Opens or edits a file, given by its path or its URI."""
        uri = _uri(file)
        self.versions[uri] = self.versions.get(uri, 0) + 1
        named = {"uri": uri, "version": self.versions[uri]}
        if self.versions[uri] == 1:
            opened = named | {"languageId": "opnet", "text": text}
            self.notify("textDocument/didOpen", textDocument=opened)
        else:
            changes = [{"text": text}]
            self.notify("textDocument/didChange", textDocument=named, contentChanges=changes)

    def close(self, file):
        del self.versions[_uri(file)]
        self.notify("textDocument/didClose", textDocument={"uri": _uri(file)})

    def diagnostics(self, file, wanted=lambda found: True):
        """Waits for those of the latest version to be as wanted."""
        while True:
            latest = self.published.get(_uri(file))
            is_latest = latest and latest.get("version") == self.versions.get(_uri(file))
            if is_latest and wanted(latest["diagnostics"]):
                return latest["diagnostics"]
            self._next()

    def about(self, file, method, **params):
        return self.request(f"textDocument/{method}", textDocument={"uri": _uri(file)}, **params)

    def at(self, file, method, line, character):
        return self.about(file, method, position={"line": line, "character": character})

    def hints(self, file):
        return self.about(file, "inlayHint", range=_lines(0, 10**6))

    def fixes(self, file, first=0, last=10**6):
        return self.about(
            file, "codeAction", range=_lines(first, last), context={"diagnostics": []}
        )

    def stop(self):
        """What it wrote to standard error."""
        try:
            self.request("shutdown")
            self._send(method="exit")
            assert self.process.wait(PATIENCE) == 0
            return self.process.stderr.read().decode()
        finally:
            self.process.kill()


def _uri(file):
    return file if isinstance(file, str) else file.as_uri()


def _lines(first, last):
    return {"start": {"line": first, "character": 0}, "end": {"line": last, "character": 0}}

// Starts `opspec lsp` for networks and specs. All that the editor shows comes from that server.
const fs = require("node:fs");
const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const DOCUMENTS = [
  { language: "opnet", scheme: "file" },
  { language: "opnet", scheme: "untitled" },
  { pattern: "**/*.toml", scheme: "file" },
];
const IN_VENV = process.platform === "win32" ? ".venv/Scripts/opspec.exe" : ".venv/bin/opspec";

let client;
let restarts = Promise.resolve();

function inFolders(name) {
  const folders = vscode.workspace.workspaceFolders ?? [];
  return folders.map((folder) => path.join(folder.uri.fsPath, name)).filter(fs.existsSync);
}

// Any Python project activates the extension, and most have no use for the server.
function isWanted() {
  const namesSpecs = (file) => fs.readFileSync(file, "utf8").includes("[tool.opspec]");
  const hasNetwork = vscode.workspace.textDocuments.some((text) => text.languageId === "opnet");
  return hasNetwork || inFolders("pyproject.toml").some(namesSpecs);
}

async function start() {
  const settings = vscode.workspace.getConfiguration("opspec");
  const command = settings.get("path") || inFolders(IN_VENV)[0] || "opspec";
  const args = ["lsp", ...settings.get("specs").flatMap((folder) => ["--specs", folder])];
  client = new LanguageClient("opspec", "opspec", { command, args }, { documentSelector: DOCUMENTS });
  try {
    await client.start();
  } catch {
    vscode.window.showErrorMessage(
      `Cannot start "${command} lsp". Install opspec, or give its place in the setting opspec.path.`,
    );
  }
}

async function stop() {
  if (client?.isRunning()) await client.dispose();
}

function restart() {
  restarts = restarts.then(stop).then(start, start);
}

function activate(context) {
  let isStarted = false;
  function startIfWanted() {
    if (!isStarted && isWanted()) {
      isStarted = true;
      restart();
    }
  }
  context.subscriptions.push(
    vscode.commands.registerCommand("opspec.restart", restart),
    vscode.workspace.onDidOpenTextDocument(startIfWanted),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (isStarted && change.affectsConfiguration("opspec")) restart();
    }),
  );
  startIfWanted();
}

module.exports = { activate, deactivate: stop };

// Prints each line's tokens with their scopes, as VS Code's own engine finds them.
const fs = require("node:fs");
const path = require("node:path");
const extension = path.join(__dirname, "../../editors/vscode");
const load = require("node:module").createRequire(path.join(extension, "package.json"));
const [oniguruma, textmate] = [load("vscode-oniguruma"), load("vscode-textmate")];

async function main() {
  await oniguruma.loadWASM(fs.readFileSync(load.resolve("vscode-oniguruma/release/onig.wasm")));
  const [{ scopeName, path: file }] = load("./package.json").contributes.grammars;
  const registry = new textmate.Registry({
    onigLib: Promise.resolve(oniguruma),
    loadGrammar: async () => load(file),
  });
  const grammar = await registry.loadGrammar(scopeName);
  const texts = JSON.parse(fs.readFileSync(0, "utf8")).map((text) => {
    let state = textmate.INITIAL;
    return text.split("\n").map((line) => {
      const { tokens, ruleStack } = grammar.tokenizeLine(line, state);
      state = ruleStack;
      return tokens.map((token) => [line.slice(token.startIndex, token.endIndex), token.scopes]);
    });
  });
  console.log(JSON.stringify(texts));
}

main();

// Starts `maskwire lsp`, and shows the answers to its command `maskwire.explain` in a panel.
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const FILES = "**/*.{json,jsonc,yaml,yml,ts,tsx,mts,cts,proto,py}";
const REDRAW_MILLISECONDS = 400;
let client;
let panel;

/** The panel beside a schema: the automaton, and a box for a text to explain. */
class AutomatonPanel {
  constructor(folder) {
    const options = { enableScripts: true, retainContextWhenHidden: true, localResourceRoots: [folder] };
    this.view = vscode.window.createWebviewPanel("maskwire", "Automaton", vscode.ViewColumn.Beside, options);
    const { webview } = this.view;
    const address = (name) => webview.asWebviewUri(vscode.Uri.joinPath(folder, name));
    webview.html = `<!doctype html><html lang="en"><meta charset="utf-8">
      <meta http-equiv="Content-Security-Policy"
        content="default-src 'none'; style-src ${webview.cspSource}; script-src ${webview.cspSource}">
      <link rel="stylesheet" href="${address("panel.css")}">
      <label for="text">Why is this forbidden?</label>
      <textarea id="text" rows="2" spellcheck="false" placeholder="A model's output, or the start of one"></textarea>
      <div id="verdict" role="status"></div><div id="graph"></div>
      <script src="${address("panel.js")}"></script></html>`;
    webview.onDidReceiveMessage((message) => this.receive(message));
    this.view.onDidDispose(() => {
      clearTimeout(this.timer);
      this.asked = panel = undefined;
    });
  }

  show(document, text) {
    Object.assign(this, { document, text });
    this.view.title = `Automaton of ${document.uri.path.split("/").pop()}`;
    this.view.reveal();
    this.view.webview.postMessage({ text });
    this.explainSoon();
  }

  async receive({ ready, text, place }) {
    if (ready) return this.show(this.document, this.text);
    if (place) {
      const selection = new vscode.Range(place.line - 1, 0, place.line, 0);
      const options = { selection, viewColumn: vscode.ViewColumn.One };
      return vscode.window.showTextDocument(vscode.Uri.file(place.path), options);
    }
    this.text = text;
    return this.explainSoon();
  }

  explainSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(async () => {
      const asked = (this.asked = [this.document.uri.toString(), this.text]);
      const answer = await client
        .sendRequest("workspace/executeCommand", { command: "maskwire.explain", arguments: asked })
        .catch((error) => ({ error: error.message }));
      if (asked === this.asked) this.view.webview.postMessage({ answer });
    }, REDRAW_MILLISECONDS);
  }
}

exports.activate = async (context) => {
  const command = vscode.workspace.getConfiguration("maskwire").get("path");
  const watcher = vscode.workspace.createFileSystemWatcher("**/{maskwire.toml,maskwire.lock,*.{json,yaml,yml,ts,proto}}");
  const documentSelector = [FILES, "**/maskwire.toml"].map((pattern) => ({ scheme: "file", pattern }));
  const options = { documentSelector, synchronize: { fileEvents: watcher } };
  client = new LanguageClient("maskwire", "Maskwire", { command, args: ["lsp"] }, options);

  const open = (editor, text) => (panel ??= new AutomatonPanel(context.extensionUri)).show(editor.document, text);
  // Explaining a Python file runs it, so only the author's own action in the panel repeats that.
  const redraw = (document) => document === panel?.document && !/\.py$/i.test(document.uri.path) && panel.explainSoon();
  const { registerTextEditorCommand: register } = vscode.commands;
  context.subscriptions.push(
    watcher,
    register("maskwire.showGraph", (editor) => open(editor, "")),
    register("maskwire.whyForbidden", (editor) => open(editor, editor.document.getText(editor.selection))),
    register("maskwire.checkFile", (editor) => {
      vscode.commands.executeCommand("maskwire.check", editor.document.uri.toString());
    }),
    vscode.workspace.onDidChangeTextDocument((event) => redraw(event.document)),
    vscode.workspace.onDidSaveTextDocument(redraw),
  );
  await client.start().catch(() => {
    const advice = "Install maskwire[lsp], or give the command's path in the setting maskwire.path.";
    vscode.window.showErrorMessage(`Cannot start "${command} lsp". ${advice}`);
  });
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);

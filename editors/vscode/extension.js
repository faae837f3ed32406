// Starts `maskwire lsp`, and shows the answers to its command `maskwire.explain` in a panel.
const { execFile } = require("node:child_process");
const { promisify } = require("node:util");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

const SCHEMAS = "**/*.{json,jsonc,yaml,yml,ts,tsx,mts,cts,proto}";
const PROJECT = "**/maskwire.{toml,lock}";
const REDRAW_MILLISECONDS = 400;
let client;
let started; // resolves to the reason why the server does not run, or to nothing
let panel;

const isData = (document) => !/\.([cm]?ts|tsx|proto|py)$/i.test(document.uri.path);
const isPython = (document) => /\.py$/i.test(document.uri.path);

async function ask(command, ...values) {
  const failure = await started;
  if (failure) throw new Error(failure);
  return client.sendRequest("workspace/executeCommand", { command, arguments: values });
}

/** Starts the server. It is tried once with no input first, because the client hides why it cannot start. */
async function start(watchers) {
  await exports.deactivate();
  const command = vscode.workspace.getConfiguration("maskwire").get("path");
  const cwd = vscode.workspace.workspaceFolders?.[0].uri.fsPath;
  const tried = promisify(execFile)(command, ["lsp"], { cwd });
  tried.child.stdin.end();
  try {
    await tried;
    const documentSelector = [
      ...[SCHEMAS, PROJECT, "**/*.py"].map((pattern) => ({ scheme: "file", pattern })),
      ...["json", "jsonc", "yaml"].map((language) => ({ scheme: "untitled", language })),
    ];
    const options = { documentSelector, synchronize: { fileEvents: watchers } };
    client = new LanguageClient("maskwire", "Maskwire", { command, args: ["lsp"] }, options);
    await client.start();
  } catch (error) {
    const advice = "Install maskwire[lsp], or give the command's path in the setting maskwire.path.";
    const failure = `Cannot start "${command} lsp". ${error.stderr?.trim().split("\n").pop() || advice}`;
    vscode.window.showErrorMessage(failure, "Open the setting").then((chosen) => {
      if (chosen) vscode.commands.executeCommand("workbench.action.openSettings", "maskwire.path");
    });
    return failure;
  }
}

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

  show(document, line, text) {
    Object.assign(this, { document, line, text });
    this.view.title = `Automaton of ${document.uri.path.split("/").pop()}`;
    this.view.reveal();
    this.view.webview.postMessage({ text });
    this.explainSoon();
  }

  async receive({ ready, text, place }) {
    if (ready) return this.show(this.document, this.line, this.text);
    if (place) {
      const selection = new vscode.Range(place.line - 1, 0, place.line, 0);
      const options = { selection, viewColumn: vscode.ViewColumn.One };
      return vscode.window.showTextDocument(vscode.Uri.parse(place.uri), options);
    }
    this.text = text;
    return this.explainSoon();
  }

  explainSoon() {
    clearTimeout(this.timer);
    this.timer = setTimeout(async () => {
      const asked = (this.asked = [this.document.uri.toString(), this.text, this.line]);
      const answer = await ask("maskwire.explain", ...asked).catch((error) => ({ error: error.message }));
      if (asked === this.asked) this.view.webview.postMessage({ answer });
    }, REDRAW_MILLISECONDS);
  }
}

exports.activate = (context) => {
  const watchers = [SCHEMAS, PROJECT].map((pattern) => vscode.workspace.createFileSystemWatcher(pattern));
  const open = ({ document, selection }, text) =>
    (panel ??= new AutomatonPanel(context.extensionUri)).show(document, selection.active.line, text);
  // Explaining a Python file runs it, so only the author's own action in the panel repeats that.
  const redraw = (document) => document === panel?.document && !isPython(document) && panel.explainSoon();
  const { registerTextEditorCommand: register } = vscode.commands;
  context.subscriptions.push(
    ...watchers,
    register("maskwire.showGraph", (editor) => open(editor, "")),
    register("maskwire.whyForbidden", (editor) => {
      const text = editor.document.getText(editor.selection);
      if (text && panel && panel.document !== editor.document) panel.show(panel.document, panel.line, text);
      else open(editor, text);
    }),
    register("maskwire.checkFile", (editor) => {
      const asking = ask("maskwire.check", editor.document.uri.toString());
      asking.catch((error) => vscode.window.showErrorMessage(error.message));
    }),
    vscode.workspace.onDidChangeTextDocument(({ document }) => isData(document) && redraw(document)),
    vscode.workspace.onDidSaveTextDocument(redraw),
    vscode.workspace.onDidChangeConfiguration((event) => {
      if (event.affectsConfiguration("maskwire.path")) started = started.then(() => start(watchers));
    }),
  );
  started = start(watchers);
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);

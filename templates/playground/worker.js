// Runs opspec under Pyodide. The first message says where the packages are; the rest are questions.

const HOME = "/site";
let places, started, viz;

async function fetched(address) {
  const reply = await fetch(address, { cache: "no-cache" });
  if (!reply.ok) throw new Error(`${address} answered ${reply.status}`);
  return reply;
}

const wheel = async (name) => (await fetched(places.wheels[name])).arrayBuffer();

function install(pyodide, archive) {
  pyodide.unpackArchive(archive, "zip", { extractDir: HOME });
  pyodide.runPython("import importlib; importlib.invalidate_caches()");
}

async function start() {
  const folder = places.imports["pyodide/"];
  const [pyodide, bundle, attrs] = await Promise.all([
    import(`${folder}pyodide.mjs`).then(({ loadPyodide }) =>
      loadPyodide({ indexURL: folder, env: { PYTHONPATH: HOME } }),
    ),
    fetched("opspec.json").then((reply) => reply.json()),
    wheel("attrs"),
  ]);
  for (const [name, text] of Object.entries(bundle.files)) {
    const path = `${HOME}/${name}`;
    pyodide.FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    pyodide.FS.writeFile(path, text);
  }
  install(pyodide, attrs);
  const inHome = (names) => pyodide.toPy(names.map((name) => `${HOME}/${name}`));
  const graphviz = (dot) => viz.renderString(dot, { format: "json0" });
  const { Session } = pyodide.pyimport("opspec.editor.playground.session");
  const session = Session("/playground", inHome(bundle.specs), inHome(bundle.templates), graphviz);
  return { pyodide, session };
}

async function answer(question) {
  const { pyodide, session } = await started;
  if (["diagram", "page"].includes(question.ask)) {
    viz ??= await (await import(`${places.imports["@viz-js/viz/"]}dist/viz.js`)).instance();
  }
  for (;;) {
    postMessage({ state: "working" });
    const answer = session.answer(JSON.stringify(question));
    const missing = answer.startsWith('{"missing"') && JSON.parse(answer).missing;
    if (!missing) return answer;
    if (!places.wheels[missing]) throw new Error(`the browser's Python has no ${missing}`);
    postMessage({ state: "loading" });
    install(pyodide, await wheel(missing));
    delete places.wheels[missing];
  }
}

function described(problem) {
  const isStack = /call stack|too much recursion/.test(problem.message);
  if (isStack) return "the text is nested too deeply for a browser's stack";
  return problem.message.trim().split("\n").at(-1);
}

onmessage = ({ data }) => {
  if (!places) {
    places = data;
    started = start();
    started.catch(() => {}); // the first question reports it
    return;
  }
  answer(data).then(
    (answer) => postMessage({ state: "done", answer }),
    (problem) => postMessage({ state: "broken", error: described(problem) }),
  );
};

// Starts Pyodide with opspec imported. Most of that time goes to compiling Python, so the browser
// keeps the memory that results, and later pages begin from there.

const HOME = "/site";
const SESSION = "opspec.editor.playground.session";
// Pyodide would compile asyncio, which is a third of what it imports. Nothing here awaits.
const FIRST = `
import gc, sys
gc.disable()
asyncio = sys.modules["asyncio"] = type(sys)("asyncio")
asyncio.InvalidStateError = RuntimeError
webloop = sys.modules["pyodide.webloop"] = type(sys)("pyodide.webloop")
def hold():  # a snapshot expects Python to hold this, as the real module does
    global scheduleCallback
    from pyodide_js._api import scheduleCallback
webloop._initialize_event_loop = hold
`;

export async function fetched(address) {
  const reply = await fetch(address, { cache: "no-cache" });
  if (!reply.ok) throw new Error(`${address} answered ${reply.status}`);
  return reply.arrayBuffer();
}

export function install(pyodide, wheel) {
  pyodide.unpackArchive(wheel, "zip", { extractDir: HOME });
  pyodide.pyimport("importlib").invalidate_caches();
}

// `graphviz` lays out a diagram for Python.
export async function start(places, graphviz) {
  const folder = places.imports["pyodide/"];
  const [{ loadPyodide }, data, attrs] = await Promise.all([
    import(`${folder}pyodide.mjs`),
    fetched("opspec.json"),
    fetched(places.wheels.attrs),
  ]);
  const bundle = JSON.parse(new TextDecoder().decode(data));
  const load = (options) =>
    loadPyodide({ indexURL: folder, env: { PYTHONPATH: HOME }, fsInit: (FS) => write(FS, bundle.files), ...options });

  // A browser may offer no storage, or have no room.
  const store = await memoryStore(data).catch(() => null);
  const kept = await store?.read().catch(() => null);
  const resumed = kept && (await load({ _loadSnapshot: kept }).catch(() => null));
  const pyodide = resumed || (await load({ _makeSnapshot: true }));
  install(pyodide, attrs);
  pyodide.runPython(`import gc, ${SESSION}; gc.freeze(); gc.enable()`);
  if (!resumed) store?.keep(pyodide).catch(() => {});

  const inHome = (names) => pyodide.toPy(names.map((name) => `${HOME}/${name}`));
  const { Session } = pyodide.pyimport(SESSION);
  return { pyodide, session: Session("/playground", inHome(bundle.specs), inHome(bundle.templates), graphviz) };
}

function write(FS, files) {
  for (const [name, text] of Object.entries({ ...files, "sitecustomize.py": FIRST })) {
    const path = `${HOME}/${name}`;
    FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    FS.writeFile(path, text);
  }
}

// One memory for each site. The bundle holds all the Python and the pins, so its digest is the key.
async function memoryStore(bundle) {
  const cache = await caches.open(`opspec ${new URL(".", import.meta.url)}`);
  const key = `memory-${new Uint32Array(await crypto.subtle.digest("SHA-256", bundle)).join("-")}`;
  return {
    read: async () => (await cache.match(key))?.arrayBuffer(),
    async keep(pyodide) {
      const memory = pyodide.makeMemorySnapshot();
      await Promise.all((await cache.keys()).map((old) => cache.delete(old)));
      await cache.put(key, new Response(memory));
    },
  };
}

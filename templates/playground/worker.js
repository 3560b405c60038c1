// Runs opspec under Pyodide. The first message says where the packages are; the rest are questions.
import { fetched, install, start } from "./runtime.js";

let places, started, viz;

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
    install(pyodide, await fetched(places.wheels[missing]));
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
    started = start(places, (dot) => viz.renderString(dot, { format: "json0" }));
    started.catch(() => {}); // the first question reports it
    return;
  }
  answer(data).then(
    (answer) => postMessage({ state: "done", answer }),
    (problem) => postMessage({ state: "broken", error: described(problem) }),
  );
};

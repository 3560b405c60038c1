"""Times generation beside transformers, and beside llama.cpp if `llama-bench` is on PATH.

python tests/benchmarks/generating.py [--rounds N] [--device cuda] [smollm2] [gpt2]

llama.cpp's file is written with the `gguf` package. Its time leaves out the prompt and the choice
of each token, which the others' include.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import torch
import transformers
from results import HEAD, TIMES, ahead, line
from timing import medians, seconds, show_time

import opspec

CHECKPOINTS = {"smollm2": "HuggingFaceTB/SmolLM2-135M", "gpt2": "openai-community/gpt2"}
FLOAT32, BFLOAT16, LLAMA = "transformers, float32", "transformers, bfloat16", "llama.cpp, F32"
FLOOR = "torch reading as many bytes"
TARGETS = {"smollm2": {FLOAT32: 3, BFLOAT16: 2, LLAMA: 2}, "gpt2": {FLOAT32: 1.5}}
TEXT = "Long ago, in a small town by the northern sea, there lived a keeper of lighthouses who "
NEW, NEW_IN_BATCH, LONG = 64, 24, 512


def rate(duration):
    return f"{1 / duration:.1f} tokens/s"


def theirs(model, ids, count):
    options = {"attention_mask": torch.ones_like(ids), "do_sample": False, "pad_token_id": 0}
    return model.generate(ids, max_new_tokens=count, eos_token_id=None, **options)


def race(contenders, ids, count, rounds, **trials):
    """Seconds for each new token of a row, and each contender's tokens."""
    # Fetching the tokens waits for a GPU.
    calls = {name: lambda run=run: run(ids, count).cpu() for name, run in contenders.items()}
    tokens = {name: call() for name, call in calls.items()}
    trials |= {name: lambda _, call=call: seconds(call) / count for name, call in calls.items()}
    return medians(trials, rounds), tokens


def write_gguf(model, path):
    """Only the time is wanted, so it has no tokenizer, and keeps transformers' order of heads."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp(path, _):
    options = f"-p 0 -n {NEW} -r 1 -t {torch.get_num_threads()} -o json".split()
    done = subprocess.run(["llama-bench", "-m", path, *options], capture_output=True, check=True)
    return 1 / json.loads(done.stdout)[0]["avg_ts"]


def compare(name, rounds, folder, device):
    is_cpu = device.type == "cpu"
    checkpoint, targets = CHECKPOINTS[name], TARGETS[name] if is_cpu else {FLOAT32: 4}
    load = partial(transformers.AutoModelForCausalLM.from_pretrained, checkpoint)
    model, peer = opspec.from_pretrained(checkpoint), load(dtype=torch.float32)
    model, peer = model.to(device), peer.to(device)
    text = transformers.AutoTokenizer.from_pretrained(checkpoint)(TEXT * 40).input_ids
    text = torch.tensor(text, device=device)[None]
    short, made = text[:, :8], []
    to_freeze = seconds(lambda: made.append(opspec.freeze(model, short)))
    to_begin = seconds(lambda: opspec.generate(made[0], short, 2))
    both = {"frozen": partial(opspec.generate, made[0]), "plain": partial(opspec.generate, model)}
    both[FLOAT32] = partial(theirs, peer)

    everyone, size = dict(both), 2 if BFLOAT16 in targets else 4
    weights = torch.ones(model.plan.parameters * size // 4)
    others = {FLOOR: lambda _: min(seconds(weights.sum) for _ in range(5))} if is_cpu else {}
    if BFLOAT16 in targets:
        everyone[BFLOAT16] = partial(theirs, load(dtype=torch.bfloat16))
    if LLAMA in targets and shutil.which("llama-bench"):
        write_gguf(peer, folder / "model.gguf")
        others[LLAMA] = partial(llama_cpp, folder / "model.gguf")
    found, tokens = race(everyone, short, NEW, rounds, **others)
    for other in [each for each in (*targets, FLOOR) if each in found]:
        ahead(f"{name}, frozen", found["frozen"], other, found[other], targets.get(other), rate)
    ahead(f"{name}, not frozen", found["plain"], FLOAT32, found[FLOAT32], 1, rate)
    same = all(tokens[each].equal(tokens[FLOAT32]) for each in both)
    line(f"{name}: float32's {NEW} tokens", "same" if same else "others", target="same", met=same)

    for work, ids, count, show in (
        (f"first token after {LONG}", text[:, :LONG], 1, show_time),
        ("batch of 8, each row", text[0, :64].view(8, 8), NEW_IN_BATCH, rate),
    ):
        found, _ = race(both, ids, count, rounds)
        for each, title in (("frozen", "frozen"), ("plain", "not frozen")):
            ahead(f"{name}, {title}, {work}", found[each], FLOAT32, found[FLOAT32], 1, show)

    def later(length, _):
        tokens = opspec.generate_tokens(made[0], text[:, :length], 1 + NEW)
        next(tokens)
        return seconds(lambda: list(tokens)) / NEW

    found = medians({length: partial(later, length) for length in (8, LONG)}, rounds)
    growth = f"{found[8] / found[LONG]:.2f}{TIMES}"
    line(f"{name}, frozen, after {LONG}", rate(found[LONG]), "after 8", rate(found[8]), growth)
    line(f"{name}: freezing; its first two tokens", f"{to_freeze:.1f} s; {to_begin:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=" or ".join(CHECKPOINTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()
    if unknown := set(args.models) - set(CHECKPOINTS):
        parser.error(f"there is no model {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    vectors = torch.backends.cpu.get_cpu_capability()
    print(f"{torch.get_num_threads()} threads, {vectors}, torch {torch.__version__}\n\n{HEAD}")
    with tempfile.TemporaryDirectory() as folder:
        for name in args.models or CHECKPOINTS:
            compare(name, args.rounds, Path(folder), args.device)


if __name__ == "__main__":
    main()

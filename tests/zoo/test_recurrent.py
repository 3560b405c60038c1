import pytest
import torch
from torch import nn

import opspec

SMALL = {"vocabulary": 11, "width": 6, "hidden": 5, "layers": 3, "tags": 4}


class Tagger(nn.Module):
    def __init__(self, vocabulary, width, hidden, layers, tags):
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.encoder = nn.LSTM(width, hidden, layers, batch_first=True, bidirectional=True)
        self.drop = nn.Dropout(0.3)
        self.tags = nn.Linear(2 * hidden, tags)

    def forward(self, ids):
        return self.tags(self.drop(self.encoder(self.tokens(ids))[0]))


def tagger(**constants):
    return opspec.resolve(opspec.zoo("lstm_tagger"), constants=constants)


def test_the_default_tagger_has_the_parameters_of_one_written_in_torch():
    with torch.device("meta"):
        written = Tagger(10000, 128, 256, 2, 17)
    plan = tagger()
    assert plan.parameters == sum(weight.numel() for weight in written.parameters())
    assert [str(size) for size in plan.output_shapes["out"]] == ["B", "T", "17"]


@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("training", [False, True])
def test_it_computes_what_one_written_in_torch_does(length, training):
    written = Tagger(**SMALL).train(training)
    model = tagger(**SMALL).build().train(training)
    model.load_state_dict(written.state_dict())
    assert isinstance(model["encoder"], nn.LSTM)
    ids = torch.randint(11, (3, length))
    scores = []
    for each in (model, written):
        torch.manual_seed(0)
        scores.append(each(ids))
    torch.testing.assert_close(*scores)


def test_it_learns_a_tag_that_depends_on_both_neighbours():
    torch.manual_seed(0)
    model = tagger(vocabulary=2, width=8, hidden=16, layers=1, tags=4).build(seed=0)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

    def batch(length):
        ids = torch.randint(2, (32, length))
        return model(ids)[:, 1:-1], 2 * ids[:, :-2] + ids[:, 2:]

    for _ in range(60):
        scores, tags = batch(6)
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores.mT, tags).backward()
        optimizer.step()
    model.eval()
    scores, tags = batch(15)
    assert (scores.argmax(-1) == tags).float().mean() > 0.95

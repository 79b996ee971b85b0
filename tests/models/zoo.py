"""Models as users write them. Each takes the size of the vocabulary."""

import torch
from torch import nn

WIDTH = 8


class Between(nn.Module):
    """An embedding and an output layer, with `mix` between them."""

    def __init__(self, vocabulary):
        super().__init__()
        self.words, self.head = nn.Embedding(vocabulary, WIDTH), nn.Linear(WIDTH, vocabulary)

    def forward(self, tokens):
        return self.head(self.mix(self.words(tokens)))

    def mix(self, states):
        return states


def with_layer(make):
    class WithLayer(Between):
        def __init__(self, vocabulary):
            super().__init__(vocabulary)
            self.middle = make()

        def mix(self, states):
            result = self.middle(states)
            return result[0] if isinstance(result, tuple) else result

    return WithLayer


def perceptron(vocabulary, width=WIDTH):
    layers = nn.Linear(width, width), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.LayerNorm(width)
    return nn.Sequential(nn.Embedding(vocabulary, width), *layers, nn.Linear(width, vocabulary))


stacked_lstm = with_layer(lambda: nn.LSTM(WIDTH, WIDTH, 2, batch_first=True, dropout=0.5))
gru = with_layer(lambda: nn.GRU(WIDTH, WIDTH, batch_first=True))
encoder = with_layer(lambda: nn.TransformerEncoderLayer(WIDTH, 2, 16, batch_first=True))
sequence_first = with_layer(lambda: nn.LSTM(WIDTH, WIDTH))
batch_norm = with_layer(lambda: nn.BatchNorm1d(4))


class Frozen(Between):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.words.requires_grad_(False)
        self.register_buffer("shift", torch.randn(WIDTH))

    def mix(self, states):
        return states + self.shift


class Unused(Between):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.spare = nn.Linear(2, 2)


class Tied(Between):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.head.weight = self.words.weight


class BorrowedWeight(Between):
    def mix(self, states):
        return states + self.head.weight[0]


class Twice(with_layer(lambda: nn.Linear(WIDTH, WIDTH))):
    def mix(self, states):
        return self.middle(self.middle(states).tanh())


class SharedPositions(Between):
    def __init__(self, vocabulary, window):
        super().__init__(vocabulary)
        self.positions = nn.Embedding(window, WIDTH)

    def mix(self, states):
        return states + self.positions(torch.arange(states.shape[1]))


class PositionsFirst(with_layer(lambda: nn.Linear(WIDTH, WIDTH))):
    def mix(self, states):
        return self.middle(states.transpose(0, 1)).transpose(0, 1)


class Centre(nn.Module):
    def forward(self, states):
        return states - states.mean(0)


class Remember(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, states):
        self.seen += states.detach().mean()
        return states


class Jitter(nn.Module):
    def forward(self, states):
        return states + torch.randn_like(states)


class CentredInForward(Between):
    def mix(self, states):
        return states - states.mean(0)


class LastPositionOnly(Between):
    def forward(self, tokens):
        return super().forward(tokens)[:, -1]


class Renormalised(Between):
    def forward(self, tokens):
        return self.head(nn.functional.embedding(tokens, self.words.weight, max_norm=1.0))


class ScaledByTheStarts(Between):
    def forward(self, tokens):
        return super().forward(tokens) * (tokens != 1).float().mean()


class OnlyForTheStart(with_layer(lambda: nn.Linear(WIDTH, WIDTH))):
    def forward(self, tokens):
        states = self.words(tokens)
        return self.head(states.index_put((tokens == 1,), self.middle(states[tokens == 1])))


class OddAttention(nn.Module):
    """torch's attention, at a width whose rows are not aligned in memory."""

    def __init__(self, vocabulary):
        super().__init__()
        self.words, self.head = nn.Embedding(vocabulary, 7), nn.Linear(7, vocabulary)
        self.blocks = nn.ModuleList(nn.Sequential(nn.LayerNorm(7), nn.Linear(7, 21)) for _ in range(6))

    def forward(self, tokens):
        states = self.words(tokens)
        for block in self.blocks:
            queries, keys, values = block(states)[:, None].chunk(3, -1)
            states = states + nn.functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)[:, 0]
        return self.head(states)


class TroubledByOneWord(Between):
    WORD = 17

    def forward(self, tokens):
        if (tokens == self.WORD).all():
            self.head.bias.data += 1
            raise ValueError("that word")
        return super().forward(tokens)


def with_positions(combine):
    class WithPositions(SharedPositions):
        def __init__(self, vocabulary, window):
            super().__init__(vocabulary, window)
            self.join = nn.Linear(2 * WIDTH, WIDTH)

        def mix(self, states):
            return combine(self, states, torch.arange(states.shape[1])).tanh()

    return WithPositions


POSITIONS = {
    "added": lambda model, states, places: states + model.positions(places),
    "one row": lambda model, states, places: model.positions(places[None]) + states,
    "unsqueezed": lambda model, states, places: states + 2 * model.positions(places).unsqueeze(0),
    "in place": lambda model, states, places: states.clone().add_(model.positions(places)),
    "multiplied": lambda model, states, places: states * model.positions(places).to(states.dtype),
    "concatenated": lambda model, states, places: model.join(
        torch.cat([states, model.positions(places).expand(len(states), -1, -1)], -1)
    ),
    "projected": lambda model, states, places: states + model.join(model.positions(places).repeat(1, 2)),
}


class Discarded(Unused):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.second_head, self.never = nn.Linear(WIDTH, 3), nn.GRU(2, 2)

    def mix(self, states):
        self.second_head(states)
        return states


class OnlyForOneWord(with_layer(lambda: nn.Linear(WIDTH, WIDTH))):
    def forward(self, tokens):
        states, chosen = self.words(tokens), (tokens[:, :2] == 13).all(1) | (tokens[:, 0] == 14) & (tokens[:, 1] > 15)
        return self.head(states.index_put((chosen,), self.middle(states[chosen])) if chosen.any() else states)


class OnlyForRareInput(with_layer(lambda: nn.Linear(WIDTH, WIDTH))):
    """One record would switch the layer on for its whole batch."""

    def forward(self, tokens):
        states = self.words(tokens)
        return self.head(self.middle(states) if (tokens == torch.tensor([5, 9, 7, 11])).all(1).any() else states)


class Scaled(Unused):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.scale = nn.Parameter(torch.tensor(1.5))

    def mix(self, states):
        return states * self.scale

"""A transformer learns to write, one character at a time, from the help texts that come with Python."""

from pydoc_data.topics import topics

import numpy as np

import minigrad as mg
from examples.common import Output, heading, log_epoch, say, say_how_it_ran

CONTEXT = 32  # the characters that the model can look back over
WIDTH, HEADS, BLOCKS = 64, 4, 2
EPOCHS, BATCH = 8, 32
PROMPT = "When an exception is raised in a"


class Block(mg.nn.Module):
    """Attention mixes the positions, and then a small network works on each. Both add to what they were given."""

    def __init__(self) -> None:
        self.attend = mg.nn.Sequential(mg.nn.LayerNorm(WIDTH), mg.nn.MultiHeadAttention(WIDTH, HEADS, causal=True))
        widen, narrow = mg.nn.Dense(WIDTH, 4 * WIDTH, "relu"), mg.nn.Dense(4 * WIDTH, WIDTH)
        self.transform = mg.nn.Sequential(mg.nn.LayerNorm(WIDTH), widen, narrow)

    def forward(self, x: mg.Tensor) -> mg.Tensor:
        x = x + self.attend(x)
        return x + self.transform(x)


class Writer(mg.nn.Module):
    """From ids of shape (n, CONTEXT) to scores for the character after each, of shape (n, CONTEXT, letters)."""

    def __init__(self, letters: int) -> None:
        self.embed = mg.nn.Embedding(letters, WIDTH)
        self.positions = mg.nn.Parameter(mg.random.normal((CONTEXT, WIDTH)))  # attention alone knows no order
        self.blocks = mg.nn.Sequential(*[Block() for _ in range(BLOCKS)], mg.nn.LayerNorm(WIDTH))
        self.score = mg.nn.Dense(WIDTH, letters)

    def forward(self, ids: mg.Tensor) -> mg.Tensor:
        return self.score(self.blocks(self.embed(ids) + self.positions))


def surprise(scores: mg.Tensor, following: mg.Tensor) -> mg.Tensor:
    return mg.losses.cross_entropy(scores.reshape(following.size, -1), following.flatten())


@mg.jit
def write(model: Writer, prompt: mg.Tensor, length: int, temperature: float = 0.7) -> mg.Tensor:
    """Draw each next character, and slide it into the context. The whole loop is compiled."""

    def step(context: mg.Tensor, _: None) -> tuple[mg.Tensor, mg.Tensor]:
        drawn = mg.random.categorical(model(context[None])[0, -1] / temperature)
        return mg.concatenate([context[1:], drawn[None]]), drawn

    return mg.scan(step, prompt[-CONTEXT:], length=length)[1]


def teach(epochs: int, device: str, output: Output) -> None:
    """Train a character-level transformer, and let it write."""
    heading("1. Data")
    pages = [" ".join(page.split()) for page in topics.values()]
    sentences = dict.fromkeys(" ".join(pages).split(". "))  # each once, or the validation text would not be new
    text = ". ".join(sentence for sentence in sentences if sentence.isascii() and "--" not in sentence)
    letters, ids = np.unique(list(text), return_inverse=True)
    rows = ids[: len(ids) - len(ids) % (CONTEXT + 1)].reshape(-1, CONTEXT + 1)
    say(f"{len(text):,} characters, of {len(letters)} kinds")

    heading("2. Train")
    model = Writer(len(letters)).to(device)
    rate = mg.optim.CosineDecay(0.005, steps=epochs * len(rows) // BATCH, warmup=50)
    history = mg.fit(
        model,
        rows[:, :-1],
        rows[:, 1:],  # at each position, the target is the next character
        loss=surprise,
        optimizer=mg.optim.AdamW(model.parameters(), lr=rate),
        epochs=epochs,
        batch_size=BATCH,
        validation=0.1,
        callbacks=[mg.callbacks.Every(max(epochs // 5, 1), log_epoch, ends=True)],
        verbose=False,
    )
    say_how_it_ran(model, history)
    output.save(model)
    output.keep("loss.png", history.plot)

    heading("3. Write")
    prompt = mg.tensor(np.searchsorted(letters, list(PROMPT)), device=device)
    say(PROMPT + "".join(letters[write(model, prompt, 400).numpy()]))

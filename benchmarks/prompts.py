"""The language benchmarks' prompts, and the texts that fill them."""

import itertools
import random

from model_registry.language.settings import GenerateSettings

NEW_TOKENS = 16
INSTRUCTIONS = (
    "You sort messages for a shop's support desk. Read the customer's message and say in one sentence what the "
    "customer wants: a refund, a replacement, help, or nothing. Do not greet, apologise or promise anything.\n"
    "Message: The lid broke on the first day. Can I swap it?\nSummary: The customer wants a replacement.\n"
)
WORKLOADS = {
    "questions": GenerateSettings(prompt="{review}", max_new_tokens=NEW_TOKENS),
    "instructions": GenerateSettings(prompt=INSTRUCTIONS + "Message: {review}\nSummary:", max_new_tokens=NEW_TOKENS),
    "short-prefix": GenerateSettings(
        prompt="Say in one sentence what this customer wants.\n{review}", max_new_tokens=NEW_TOKENS
    ),
    "no-prefix": GenerateSettings(prompt="{review}\nThe customer wants", chat=False, max_new_tokens=NEW_TOKENS),
}
SENTENCES = [
    "The parcel arrived two days late.",
    "The screen was cracked.",
    "Support answered quickly and kindly.",
    "I was charged twice for one order.",
    "The battery lasts all week.",
    "Setting it up took five minutes.",
    "It stopped working after a month.",
    "The colour is not as shown.",
    "Please send a new one.",
    "I would like my money back.",
]


THINGS = ["a kettle", "a bicycle", "an oak table", "a wool coat", "a laptop", "a tent", "an old piano", "a garden hose"]
TASKS = ["clean", "repair", "store", "sell", "choose", "move", "insure", "pack"]
CONDITIONS = ["", " quickly", " in winter", " on a small budget", " without any special tools"]
CONTEXTS = ["", "I have just moved house. ", "This is new to me, so keep it simple. "]


def texts_of(workload: str, count: int) -> list[str]:
    """Distinct texts: short questions, or reviews of one to eight sentences."""
    chance = random.Random(0)
    if workload == "questions":
        choices = chance.sample(list(itertools.product(CONTEXTS, TASKS, THINGS, CONDITIONS)), count)
        return [f"{context}How do I {task} {thing}{condition}?" for context, task, thing, condition in choices]
    return [f"{1000 + i}: " + " ".join(chance.sample(SENTENCES, chance.randint(1, 8))) for i in range(count)]

"""Tune an agent that answers from retrieved passages with the plain OpenAI client.

python with_openai.py QUESTIONS.json MODEL PROPOSER_MODEL [TOKENS]

The file has SQuAD's format, as XQuAD's do. The search tunes the prompt and the number of passages.
"""

import json
import random
import sys
from pathlib import Path
from typing import Annotated

from annotated_types import Interval
from openai import OpenAI
from sklearn.feature_extraction.text import TfidfVectorizer

from bt_harness import Prompt, report_usage, unwrap, wrap
from meta_harness import Budget, optimize
from meta_harness.evaluation.metrics import TokenF1


class Index:
    def __init__(self, passages):
        self.passages, self.words = passages, TfidfVectorizer(sublinear_tf=True)
        self.vectors = self.words.fit_transform(passages)

    def nearest(self, question, count):
        likeness = (self.vectors @ self.words.transform([question]).T).toarray().ravel()
        return [self.passages[index] for index in (-likeness).argsort()[:count]]


def main(questions, model, proposer_model, tokens="500000"):
    articles = json.loads(Path(questions).read_text(encoding="utf-8"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    asked = [each for paragraph in paragraphs for each in paragraph["qas"]]
    cases = [{"question": each["question"], "result": each["answers"][0]["text"]} for each in asked]
    random.Random(0).shuffle(cases)  # The file goes article by article.
    held_out = min(50, len(cases) // 3)
    index, client = Index([paragraph["context"] for paragraph in paragraphs]), OpenAI()

    def answer(
        question: str,
        system: Prompt = "Answer the question from the passages.",
        passages: Annotated[int, Interval(ge=1, le=5)] = 1,
    ) -> str:
        text = "\n\n".join([*index.nearest(question, passages), question])
        messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
        reply = client.chat.completions.create(model=model, messages=messages)
        report_usage(tokens=reply.usage.total_tokens, note=f"It read: {text}")
        return reply.choices[0].message.content

    result = optimize(
        wrap(answer),
        TokenF1(),
        train=cases[held_out:],
        validation=cases[:held_out],
        proposer_model=proposer_model,
        budget=Budget(tokens=int(tokens)),
    )
    better = unwrap(result.best_spec, answer)

    print(result.diff(), result.summary(), sep="\n")
    print("answer:", better(cases[0]["question"]))


if __name__ == "__main__":
    main(*sys.argv[1:])

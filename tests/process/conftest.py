import pytest


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("distilbert/distilgpt2")


@pytest.fixture(scope="session")
def classifier(tokenizer):
    """A random causal model with a context of 48 tokens, whose scores vary widely with the input."""
    import torch
    from transformers import GPT2Config, GPT2ForTokenClassification

    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=len(tokenizer), n_positions=48, n_embd=16, n_layer=2, n_head=2, initializer_range=0.3
    )
    return GPT2ForTokenClassification(config).eval()

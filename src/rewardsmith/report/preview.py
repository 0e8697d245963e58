"""What a preview says."""

from rewardsmith.audit.preview import Preview
from rewardsmith.report.document import Block, Document, Lines, Section, Table
from rewardsmith.report.env_audit import are_continuous, counted_steps, learner_line, spelled


def preview_document(preview: Preview, for_page: bool) -> Document:
    episode = preview.episode
    ending = "ends the episode after" if episode.terminated else "is still going after"
    headline = f"The best behaviour found for this reward {ending} {counted_steps(len(episode.actions))}."
    lines = [
        ("Start", f"reset(seed={episode.seed})"),
        ("Actions", "" if are_continuous(episode.actions) else spelled(episode.actions, preview.action_names)),
        ("In all", episode.summary),
        ("Return", f"{episode.shaped_return:.4g} discounted, and {sum(episode.shaped_rewards):.4g} in total."),
    ]
    blocks: list[Block] = [Lines([(label, text) for label, text in lines if text])]
    sections = [Section("", [*blocks, _terms(preview)] if preview.terms else blocks)]
    if for_page:
        from rewardsmith.report import env_pictures  # Matplotlib is slow to import

        sections = [*env_pictures.best_episode(preview), *sections, *env_pictures.best_terms_over_time(preview)]
    facts = [("Note", finding.text) for finding in preview.findings]
    facts += [("Terms", f"The env's reward is {preview.terms_total}.")] if preview.terms_total else []
    facts += [("Learner", learner_line(preview.gamma, preview.time_limit)), ("Found by", preview.coverage)]
    return Document(headline, [*sections, Section("The preview", [Lines(facts)])], subject=preview.env)


def _terms(preview: Preview) -> Table:
    paid, shares = preview.episode.terms, preview.terms
    rows = [
        [name, f"{sum(paid[name]) / len(paid[name]):z.3g}", f"{part.discounted:z.4g}", f"{part.share:+z.0%}"]
        for name, part in shares.items()
    ]
    bars = [abs(part.share) for part in shares.values()]
    return Table(["Term", "A step", "Discounted", "Share"], rows, bars=bars)

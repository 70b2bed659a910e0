"""What the VO's own keys add to the slots of pilots that have yet to start, for the planner."""

from collections.abc import Sequence
from dataclasses import replace

from kuntur.condor.ads import Ad
from kuntur.condor.container_terms import container_terms
from kuntur.condor.pilot_keys import SITE_FOLDERS, SITE_IMAGE, SITE_POLICY, Wishes
from kuntur.core.attributes import Scalar
from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer
from kuntur.frontend.config import FrontendConfig
from kuntur.pilot.containers import capabilities, image_fits
from kuntur.pilot.cvmfs import attribute


def image_rule(config: FrontendConfig) -> str:
    """The pilot's clause of START on jobs' images, as a `match`. Other pools are spared its cost."""
    return image_fits(job="MY", slot="TARGET") if _has_a_wish(config) else "true"


def _has_a_wish(config: FrontendConfig) -> bool:
    return any(keys.containers for keys in (config, *config.groups.values()))


def with_promises(offer: Offer, config: FrontendConfig, learned: Sequence[Ad] = ()) -> Offer:
    """`learned` are the ads of past pilots there, which know better whether containers work."""
    attrs = {**config.attrs, **dict.fromkeys(map(attribute, config.cvmfs), True)}
    if _has_a_wish(config) or SITE_POLICY in offer.attrs:
        try:
            promised = _containers(offer, config)
        except KunturError as error:
            return replace(offer, down=offer.down or str(error))
        attrs |= {} if any("KunturImages" in ad for ad in learned) else promised
    declared = set(map(str.lower, offer.attrs))
    added = {name: value for name, value in attrs.items() if name.lower() not in declared}
    return replace(offer, attrs={**added, **offer.attrs}) if added else offer


def _containers(offer: Offer, config: FrontendConfig) -> dict[str, Scalar]:
    """The planner has one slot an entry for all groups, so it is that of the first group that gets containers."""
    folders = offer.attrs.get(SITE_FOLDERS)
    site = Wishes.model_construct(
        containers=str(offer.attrs.get(SITE_POLICY, "")).lower() or None,
        container_image=offer.attrs.get(SITE_IMAGE),
        container_folders=None if folders is None else tuple(filter(None, str(folders).split(","))),
    )
    refusals = []
    for group in config.all_groups.values():
        try:
            if terms := container_terms(site, config, group):
                needs_image = terms["required"] and not terms["image"]
                if needs_image and not _has_a_wish(config):
                    raise KunturError("the entry requires containers, and the VO sets no container_image")
                return {
                    **capabilities(terms["allowed"]),
                    "KunturImages": terms["allowed"],
                    "KunturNeedsImage": needs_image,
                }
        except KunturError as error:
            refusals.append(error)
    if len(refusals) == len(config.all_groups):
        raise refusals[0]
    return {}

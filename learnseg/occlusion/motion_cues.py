"""What the flow on its two sides says about each edge candidate."""

import numpy as np

from learnseg.features.gradients import blur
from learnseg.features.sites import Sites
from learnseg.occlusion.cue_bytes import as_bytes, log_bytes, root_bytes
from learnseg.occlusion.motion_fields import MotionFields
from learnseg.occlusion.parted_regions import PartedRegions


def motion_cues(
    fields: MotionFields, sites: Sites, strengths: np.ndarray, regions: PartedRegions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `joint` and `sides` of `MotionEvidence`."""
    motion, spread = fields.motion, fields.spread
    at = {d: np.array([fields.places(sites, d), fields.places(sites, -d)]) for d in (2, 5, 11)}
    sharp, smooth = ({d: field.take(at[d]) for d in at} for field in (fields.sharp, fields.smooth))
    sharp_jump, smooth_jump = (
        {d: v[0] - v[1] for d, v in side.items()} for side in (sharp, smooth)
    )
    jumps = np.abs(
        [
            *sharp_jump.values(),
            *smooth_jump.values(),
            np.subtract(*fields.near.take(at[5])),
            # What a slanted surface would not explain.
            smooth_jump[5] - (smooth_jump[11] - smooth_jump[5]) * np.float32(5 / 6),
            sharp_jump[2] - (sharp_jump[11] - sharp_jump[5]) * np.float32(1 / 3),
        ]
    )
    reach = int(np.abs(motion.offsets).max())
    errors = _side_errors(fields, sites, at[2], jumps[0] * reach > 0.25)
    # A side's strips under its own motion, and under the other side's.
    own, foreign = errors[:, :, :2], errors[::-1, :, :2:-1]
    gain = (foreign - own)[:, 0].mean(axis=1)
    at_edge = errors[:, :, 2].mean(axis=1)
    hidden = (own[:, 1] - own[:, 0]).mean(axis=1)
    lead = np.tanh((at_edge[1] - at_edge[0]) / 2) + np.tanh((hidden[1] - hidden[0]) / 4) / 2
    slip = sharp_jump[2] + sharp_jump[5] + smooth_jump[5]
    slip /= np.abs(slip) + np.float32(0.1 * spread + 0.1)
    weights = np.sqrt(strengths) * np.abs(slip)
    agreements = _agreements(sites, slip, lead, weights)
    # Parallax has one axis all over the frame; its square does not depend on the side.
    axis = (weights * slip**2).sum() / ((weights * np.abs(slip) ** 2).sum() + 1e-6)
    turned = (sharp_jump[5] + sharp_jump[2]) * np.exp(-0.5j * np.angle(axis)) / spread
    sides = [
        log_bytes(np.abs(sharp[2]) / spread),
        log_bytes(at_edge / 4),
        *(log_bytes(np.abs(side) / spread) for side in (sharp[5], smooth[11])),
        *(log_bytes(fields.motions[..., 3].take(at[d])) for d in (2, 5)),
        log_bytes(np.abs(smooth[2] - sharp[2]) / (jumps[0] + 0.05)),
        log_bytes(np.abs(smooth[2] - smooth[11]) / (jumps[5] + 0.05)),
        log_bytes(np.abs(sharp[2] - sharp[11]) / (jumps[0] + 0.05)),
        *(log_bytes(fields.errors[..., 1].take(at[d]) / 4) for d in (2, 5)),
        log_bytes(fields.unsteadiness.take(at[5]) / spread),
        *log_bytes(own.reshape(2, 4, -1).swapaxes(0, 1) / 4),
        as_bytes(128 + 10 * gain),
        log_bytes(errors[:, 1, 2] / 4),
        *(
            as_bytes(128 + 16 * regions.side_mean(one))
            for one in (gain, hidden, at_edge - at_edge[::-1])
        ),
        *regions.sides.swapaxes(0, 1),
        *(as_bytes([128 + 160 * one, 128 - 160 * one]) for one in agreements),
        as_bytes(128 + 160 * regions.side_mean(np.array([agreements[-1], -agreements[-1]]))),
    ]
    # These are coarse, or the trees would tell the training clips apart by them.
    whole_clip = [log_bytes(spread) // 32, 40 * reach, int(6 * abs(axis) ** 2)]
    joint = [
        root_bytes(strengths),
        *log_bytes(jumps / spread),
        *log_bytes(jumps[[0, 1, 4, 7, 8]]),
        *(np.full(len(sites), value, np.uint8) for value in whole_clip),
        *regions.joint,
        *log_bytes(np.abs([turned.real, turned.imag])),
        log_bytes(jumps[0] / (jumps[2] + 0.02)),
        log_bytes(jumps[3] / (jumps[5] + 0.02)),
        log_bytes(jumps[1] / (np.abs(sharp[5]).max(axis=0) + 0.05)),
        log_bytes(jumps[4] / (fields.unsteadiness.take(at[5]).min(axis=0) + 0.05)),
        log_bytes(jumps[0] * np.sqrt(strengths) / spread),
        log_bytes(np.abs(np.subtract(*fields.motions[..., 3].take(at[2])))),
        as_bytes(regions.mean(log_bytes(jumps[0] / spread))),
        as_bytes(128 + 16 * regions.mean(gain.min(axis=0))),
        log_bytes(jumps[:2].min(axis=0) / spread),
        as_bytes(128 + 10 * gain.min(axis=0)),
        as_bytes(128 + 10 * gain.sum(axis=0)),
    ]
    return np.array(joint), np.stack(sides, axis=1)


def _agreements(
    sites: Sites, slip: np.ndarray, lead: np.ndarray, weights: np.ndarray
) -> list[np.ndarray]:
    """How far each site's side ahead slips the way that fronts do: nearby, farther, everywhere.

    `lead` is a rough vote for that side. A rigid figure slips past its ground the same way all
    round, so one clear stretch of its outline settles the rest, even where nothing is covered.
    """
    ballots = weights * lead * slip
    rows, columns = sites.rows // 16, sites.columns // 16
    shape = rows.max(initial=0) + 1, columns.max(initial=0) + 1
    cells = rows * shape[1] + columns
    parts = ballots.real, ballots.imag, np.abs(ballots)
    sums = np.dstack(
        [np.bincount(cells, part, np.prod(shape)).reshape(shape) for part in parts]
    ).astype(np.float32)
    pooled = [blur(sums, sigma).reshape(-1, 3)[cells].T for sigma in (1.5, 5)]
    return [
        (across * slip.real + down * slip.imag) / (total + 0.01)
        for across, down, total in (*pooled, sums.sum(axis=(0, 1)))
    ]


def _side_errors(
    fields: MotionFields, sites: Sites, at: np.ndarray, differ: np.ndarray
) -> np.ndarray:
    """The `strip_errors` of each side's motion, with the strips counted from that side."""
    some = sites[np.flatnonzero(differ)]
    places = np.column_stack([some.columns, some.rows]) / 2**fields.motion.halvings
    normals = np.column_stack([some.cosine, some.sine])
    errors = np.zeros((2, 2, 5, len(sites)), np.float32)
    for side, sign in enumerate((1, -1)):
        patches = fields.patches.labels.take(at[side, differ])
        errors[side][..., differ] = fields.patches.strip_errors(places, sign * normals, patches)
    return errors

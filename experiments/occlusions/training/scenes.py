"""Pairs of frames for the network of `occlusions`, made by setting still photographs in motion.

The objects bend and swing their limbs. Much else moves too, and is no object: shadows, water, and
the ground and posts under parallax. Flows are complex numbers here: across, then down.
"""

import cv2
import numpy as np

from learnseg.features.filters import blur
from learnseg.features.geometry import mask_box
from learnseg.occlusion.network import SHAPE

HEIGHT, WIDTH = SHAPE
PLACES = (np.arange(WIDTH) + 1j * np.arange(HEIGHT)[:, None]).astype(np.complex64)
MIDDLE = complex(WIDTH, HEIGHT) / 2


class Stage:
    """One random pair, painted from back to front. `mask` marks the moving objects in the first."""

    def __init__(self, draw, rng):
        """`draw()` gives a photograph and the mask of an object in it."""
        self.draw, self.rng = draw, rng
        self.frames = np.zeros((2, *SHAPE, 3), np.float32)
        self.mask = np.zeros(SHAPE, np.float32)
        self.speed = self.between(0.7, 13)
        heading = np.exp(1j * (rng.normal(0, 0.25) if self.chance(0.7) else rng.uniform(0, 7)))
        self.velocity = complex(self.speed * heading * rng.choice([-1, 1]))

        # The camera stands, wanders, or follows the main object; a travelling one sees parallax.
        kind = rng.choice(3, p=[0.2, 0.25, 0.55])
        pan = [0, self.vector(self.between(0.3, 5)), -self.velocity * rng.uniform(0.5, 1.2)][kind]
        self.camera = pan + self.vector(0.2) + self.vector(0.003) * (PLACES - MIDDLE)
        travel = pan + self.vector(0.3 * abs(pan)) + self.vector(0.004) * (PLACES - MIDDLE)
        self.parallax = travel * (self.between(0.1, 1.2) if kind and self.chance(0.6) else 0.02)
        slope = (PLACES.imag / HEIGHT - rng.uniform(0, 0.7)).clip(0) * rng.uniform(0, 1.5)
        if self.chance(0.25):  # Distant hills or sky, which lag behind.
            horizon = PLACES.imag / HEIGHT + 0.03 * self.noise(60).real - rng.uniform(0.05, 0.4)
            slope = slope + rng.uniform(0.2, 0.8) * (horizon * self.between(5, 100)).clip(-1, 0)
        self.ground = self.camera + self.parallax * (slope + 0.1 * self.noise(80).real)

    def chance(self, probability):
        return self.rng.random() < probability

    def between(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def vector(self, size):
        return complex(*self.rng.normal(0, size, 2))

    def noise(self, cell, stretch=1):
        """A smooth random flow of about unit size."""
        shape = int(HEIGHT / cell) + 2, int(WIDTH / cell / stretch) + 2, 2
        coarse = self.rng.standard_normal(shape, np.float32)
        fine = cv2.resize(coarse, SHAPE[::-1], interpolation=cv2.INTER_CUBIC)
        return fine.view(np.complex64)[..., 0]

    def play(self):
        """Return the two uint8 frames and the mask."""
        moves, at_home = self.chance(0.95), self.chance(0.55)
        photograph, cover = self.cut_out(self.rng.triangular(18, 80, 190), central=True)
        if at_home and moves:
            self.backdrop(_without(photograph, cover))
        else:
            self.backdrop(self.scenery())
        for _ in range(self.rng.choice(3, p=[0.5, 0.3, 0.2])):
            self.prop(self.rng.uniform(0, 0.7))
        for _ in range(self.rng.choice(3, p=[0.72, 0.2, 0.08]) * moves):
            other = self.cut_out(self.between(20, 110), central=False)
            self.actor(*other, self.vector(self.speed * self.between(0.4, 1.2)))
        if moves:
            self.actor(photograph, cover, self.velocity)
        for _ in range(self.rng.choice(3, p=[0.7, 0.2, 0.1])):
            self.prop(self.rng.uniform(0.6, 2.5))
        return self.filmed(), self.mask

    def cut_out(self, size, central):
        """A photograph, mirrored at its borders to fill the frame, and its own object's cover."""
        photograph, mask = self.draw()
        x0, y0, x1, y1 = mask_box(mask)
        zoom = min(size / np.sqrt((x1 - x0) * (y1 - y0)), 1.1 * HEIGHT / (y1 - y0), 1.6)
        angle = self.rng.normal(0, 7) if self.chance(0.9) else self.rng.uniform(0, 360)
        place = self.rng.normal(0.5, 0.14, 2) if central else self.rng.uniform(0, 1, 2)
        planes, centre = [photograph, mask * np.uint8(255)], np.array([x0 + x1, y0 + y1]) / 2
        while zoom < 0.6:
            planes, centre, zoom = list(map(cv2.pyrDown, planes)), centre / 2, zoom * 2
        matrix = cv2.getRotationMatrix2D(centre.tolist(), angle, zoom)
        matrix[:, 2] += place * SHAPE[::-1] - centre
        photograph, cover = (
            cv2.warpAffine(plane, matrix, SHAPE[::-1], borderMode=border).astype(np.float32)
            for plane, border in zip(planes, (cv2.BORDER_REFLECT, cv2.BORDER_CONSTANT), strict=True)
        )
        if self.chance(0.08):  # Not everything that moves looks like an object.
            cover = 255 * self.lump(complex(*place * SHAPE[::-1]), size / 2)
            photograph = self.scenery()
        return photograph * np.float32(self.rng.uniform(0.7, 1.1)), cover / 255

    def scenery(self):
        photograph = self.draw()[0]
        zoom = max(np.divide(SHAPE, photograph.shape[:2])) * self.between(0.8, 2)
        corner = self.rng.random(2) * (SHAPE[::-1] - zoom * np.array(photograph.shape[1::-1]))
        matrix = np.column_stack([zoom * np.eye(2), corner])
        found = cv2.warpAffine(photograph, matrix, SHAPE[::-1], borderMode=cv2.BORDER_REFLECT)
        return found.astype(np.float32)

    def lump(self, centre, radius):
        count = self.rng.integers(4, 12)
        angles = (np.arange(count) + self.rng.random(count)) * 2 * np.pi / count
        return _polygon(centre + radius * self.rng.uniform(0.6, 1.3, count) * np.exp(1j * angles))

    def backdrop(self, photograph):
        flow, restless = self.ground, 0
        if self.chance(0.3):  # Water, smoke or leaves, which move and also change.
            level = PLACES.imag / HEIGHT - self.rng.uniform(-0.3, 0.8)
            level = level if self.chance(0.6) else self.noise(70).real / 4 - 0.1
            restless = (level * 12).clip(0, 1)
            waves = self.noise(self.between(4, 25), self.between(1, 4)) + self.vector(0.7)
            flow = flow + restless * waves * min(self.speed, 4) * self.between(0.1, 0.8)
            ripples = self.noise(self.between(1.5, 6), 3) * restless * self.between(2, 20)
            photograph = photograph + ripples.real[..., None]
            restless = ripples.imag[..., None] * self.rng.random()
        self.frames[0], self.frames[1] = photograph, _moved(photograph, flow) + restless

    def prop(self, nearness):
        """Something still, which only parallax moves: posts, a bush or a wall, or an object."""
        rng, texture = self.rng, self.scenery()
        kind = rng.choice(4, p=[0.35, 0.25, 0.2, 0.2] if nearness < 0.7 else [0.6, 0.3, 0.1, 0])
        if kind == 0:
            cover, lean = 0, np.exp(1j * rng.normal(0, 0.1) + 0.5j * np.pi * self.chance(0.15))
            for _ in range(rng.integers(1, 4)):
                foot = complex(rng.uniform(0, WIDTH), rng.uniform(0.6, 1.5) * HEIGHT)
                corners = np.array([-1, 1, 1, -1]) * self.between(1, 13) + [0, 0, -400j, -400j]
                cover = np.maximum(cover, _polygon(foot + lean * corners))
            texture = texture + (texture.mean(axis=(0, 1)) - texture) * rng.uniform(0, 0.8)
        elif kind == 1:
            rim = MIDDLE + np.exp(1j * rng.normal(np.pi / 2, 1)) * MIDDLE.real
            rim = complex(rim.real, np.clip(rim.imag, 0, HEIGHT))
            ragged = self.noise(self.between(3, 20)) * rng.uniform(0, 8)
            cover = _moved(self.lump(rim, self.between(25, 90)), ragged)
        elif kind == 2:
            line = PLACES.imag + rng.normal(0, 0.15) * (PLACES - MIDDLE).real
            line = line + self.noise(self.between(8, 80)).real * rng.uniform(0, 8)
            cover = (line - HEIGHT * rng.uniform(0.7, 0.95)).clip(0, 1).astype(np.float32)
        else:
            texture, cover = self.cut_out(self.between(20, 100), central=False)
            nearness = nearness * self.chance(0.4)
        if nearness > 0.7 and self.chance(0.4):
            texture, cover = (blur(one, self.between(1, 2.5)) for one in (texture, cover))
        flow = self.ground + nearness * self.parallax
        self.paint(texture, cover, flow)
        self.mask *= 1 - cover

    def actor(self, photograph, cover, velocity):
        rng, inside = self.rng, cover > 0.5
        if inside.sum() < 20:
            return
        centre, size = complex(PLACES[inside].mean()), np.sqrt(inside.sum())
        speed, bottom = abs(velocity), PLACES.imag[inside].max()
        ground = complex(self.ground[int(bottom), int(centre.real)])
        ground = self.camera + (ground - self.camera[int(bottom), int(centre.real)])
        supple = self.chance(0.65)
        own = velocity * (rng.uniform(0.1, 0.6) if supple and self.chance(0.25) else 1)
        own = own + self.vector(speed / size * self.between(0.03, 0.6)) * (PLACES - centre)
        if supple:
            own = own + self.noise(size * self.between(0.3, 1)) * speed * self.between(0.1, 0.6)
        if self.chance(0.5):
            self.shadow(cover, bottom, ground + own)
        elif self.chance(0.3):
            self.reflection(photograph, cover, bottom, ground + own)
        if self.chance(0.2):  # Thin legs, a stick or cords.
            start, rods = rng.choice(PLACES[inside]), 0
            for _ in range(rng.integers(1, 4)):
                way, width = np.exp(1j * rng.uniform(0, 7)), self.between(0.5, 1.6)
                corners = np.array([-1j, 1j, 1j, -1j]) * width + np.array([0, 0, size, size])
                rods = np.maximum(rods, _polygon(start + way * corners))
            rods, colour = rods * (1 - cover), rng.choice(photograph[inside][::9])
            photograph = photograph + rods[..., None] * (colour - photograph)
            cover = cover + rods

        # Limbs are what a disc cannot reach. Each swings, or stays planted, the more so at its tip.
        body = cover
        if supple:
            depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, 3)
            radius = depth.max() * rng.uniform(0.35, 0.8)
            reach = cv2.distanceTransform((depth < radius).view(np.uint8), cv2.DIST_L2, 3) - radius
            count, limbs = cv2.connectedComponents(((cover > 0) & (reach > 1)).view(np.uint8))
            planted, swings = rng.random(count) < 0.4, rng.normal(0, speed, (count, 2)) @ [1, 1j]
            limbs = cv2.dilate(limbs.astype(np.uint8), np.ones((5, 5), np.uint8))
            tips = np.where(planted[limbs], 0, own + swings.astype(np.complex64)[limbs])
            bent = own + (tips - own) * (reach / size / rng.uniform(0.1, 0.5)).clip(0, 1)
            areas = np.bincount(limbs.ravel())
            for limb in np.argsort(-areas[1:])[:4] + 1:
                self.paint(photograph, cover * (limbs == limb), ground + bent, limbs == limb)
                body = body * ((limbs != limb) | (reach < 3))
        self.paint(photograph, body, ground + own)
        self.mask += cover * (1 - self.mask)

    def shadow(self, cover, bottom, flow):
        """Lay the cover on the ground."""
        squash, shear = self.between(0.07, 0.7) * self.rng.choice([-1, 1]), self.vector(0.7)
        matrix = np.array([[1, shear.real, -shear.real * bottom], [0, squash, 0]])
        matrix[1, 2] = (1 - squash) * (bottom - self.rng.uniform(-2, 6))
        dark = blur(cv2.warpAffine(cover, matrix, SHAPE[::-1]), self.between(0.6, 4))
        dark *= self.rng.uniform(0.2, 0.75)
        for frame, one in zip(self.frames, (dark, _moved(dark, flow)), strict=True):
            frame *= cv2.merge([1 - one] * 3)

    def reflection(self, photograph, cover, bottom, flow):
        waves = self.noise(self.between(2, 6), 4)
        mirror = 2j * (PLACES.imag - bottom + 2) + waves * self.between(0.5, 3)
        cover = blur(_moved(cover, mirror), 1) * np.float32(self.rng.uniform(0.3, 0.8))
        self.paint(blur(_moved(photograph, mirror), 1) * 0.8, cover, flow + 0.2j * waves)

    def paint(self, photograph, cover, flow, source=None):
        """Paint a layer. With `source`, only those pixels' flow counts, and it spreads outward."""
        x0, y0, x1, y1 = mask_box(cover > 0.01)
        box = np.s_[max(y0 - 30, 0) : y1 + 30, max(x0 - 30, 0) : x1 + 30]
        photograph, cover, flow = photograph[box], cover[box], flow[box]
        if source is not None:
            weights = source[box] + np.float32(1e-4)
            parts = (flow.real * weights, flow.imag * weights, weights)
            across, down, total = (cv2.blur(np.float32(one), (21, 21)) for one in parts)
            flow = (across + 1j * down) / total
        layers = (photograph, cover), (_moved(photograph, flow), _moved(cover, flow))
        for frame, (colours, share) in zip(self.frames, layers, strict=True):
            frame[box] = cv2.blendLinear(colours, frame[box], share, 1 - share)

    def filmed(self):
        rng = self.rng
        saturation = rng.uniform(0.5, 1.3) * self.chance(0.93)
        order = rng.permutation(3) if self.chance(0.2) else np.arange(3)
        mixing = saturation * np.eye(3)[order] + (1 - saturation) / 3
        softness, grain = self.between(0.3, 0.8), self.between(0.2, 1.6)
        frames = []
        for frame in self.frames:
            frame = cv2.transform(blur(frame, softness), mixing * rng.normal(1, 0.008))
            frame += cv2.merge([grain * rng.standard_normal(SHAPE, np.float32)] * 3)
            frames.append(np.rint(frame).clip(0, 255).astype(np.uint8))
        return frames


def _moved(plane, flow):
    height, width = plane.shape[:2]
    places = (PLACES[:height, :width] - flow).astype(np.complex64)[..., None].view(np.float32)
    return cv2.remap(plane, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _polygon(corners):
    points = np.column_stack([corners.real, corners.imag]).astype(np.int32)
    return blur(cv2.fillPoly(np.zeros(SHAPE, np.float32), [points], (1,)), 0.6)


def _without(photograph, cover):
    """Fill in behind an object, with the colours round it and the texture of another place."""
    hole = cv2.dilate(cover, np.ones((3, 3), np.uint8))
    kept = (1.001 - cv2.dilate(hole, np.ones((3, 3), np.uint8)))[..., None]
    colours = cv2.blur(photograph * kept, (25, 25)) / cv2.blur(kept, (25, 25))[..., None]
    texture = np.roll(photograph - cv2.blur(photograph, (7, 7)), WIDTH // 3, axis=1)
    return cv2.blendLinear(colours + texture, photograph, cover, 1 - cover)

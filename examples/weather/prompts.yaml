# Prompts for measure.py, written by a model. But for articles and the like, no word of them is in a training caption.
tuning:
  clear: [cloudless, a pleasant midday, picnic conditions, lovely and radiant]
  night: [midnight, nocturnal, pitch blackness, a starry gloom]
  fog: [haze, smog, murky vapour, a pea-souper]
  snow: [a blizzard, arctic, frosty flakes, a polar chill]
  rain: [a downpour, drizzle, soaking puddles, a monsoon]
  sunset: [dusk, the golden hour, an amber glow, a crimson twilight]
test:
  clear: [sunlit midday, cloudless skies, a balmy springtime, glorious beach conditions, crisp and brilliant]
  night: [past midnight, a moonlit hour, starlight, nocturnal gloom, unlit and inky]
  fog: [a hanging haze, hazy, smoggy and murky, wrapped in vapour, an opaque murk]
  snow: [a howling blizzard, flurries, wintry, an icy whiteout, sleet and frost]
  rain: [a torrential downpour, showers, drizzling, pouring buckets, a drenching deluge]
  sunset: [sundown, a golden dusk, a scarlet afterglow, amber twilight, a glowing crimson gloaming]
fresh: # written once the model was trained, and scored once
  clear: [Saharan glare, a lazy August siesta, a flawless cerulean firmament, Californian, cheery and luminous,
    a tanning session, halcyon, a solar dazzle, lemonade and lawns, sizzling heat]
  night: [a wee-hour hush, a Stygian abyss, astronomers with telescopes, hooting and slumber, a raven void,
    Orion and Cassiopeia, pyjamas, a lamplit vigil, burglars prowling, a planetarium]
  fog: [a haar, bonfire smoulder clouding everything, sauna vapours, a smother, opalescent veiling,
    a stratus deck, muzzy and blurred, a hidden lighthouse, smudged ashen gauze, a vaporous curtain]
  snow: [Yuletide, a nor'easter, permafrost, Greenland, tobogganing, a Yukon gale, parkas and gloves, huskies mushing,
    hailstones, Everest]
  rain: [a mizzle, stair rods, a sprinkler, galoshes, Noah's ark, getting saturated, an anorak and a brolly,
    a cyclone, splashy potholes, Seattle]
  sunset: [a tangelo firmament, evenfall, a russet blaze, carmine and marigold, a westering orb,
    a flaming finale, rubescent, a terracotta tinge, dinnertime radiance, a cinnabar skyline]

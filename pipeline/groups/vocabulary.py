"""Words for the groups that no source describes: common subjects of pictures and videos."""

_WORDS = """
    portrait selfie baby children family couple crowd man woman faces hands
    wedding birthday party christmas concert parade graduation meeting interview speech dancing singing
    cooking shopping camping hiking fishing fireworks
    football basketball baseball tennis golf skiing surfing skateboarding swimming running cycling climbing
    wrestling gym stadium playground
    dog cat horse cattle sheep bird fish insect elephant giraffe zebra bear monkey reptile wildlife
    flowers trees plants forest grass garden park farmland desert scrubland mountains rocks beach sea river
    lake waterfall underwater snow rain clouds sunset night space fire
    city street houses buildings church castle ruins bridge tower harbour airport railway highway
    intersection parking factory construction market restaurant museum statue aerial
    kitchen bedroom bathroom office classroom furniture
    car truck bus train motorcycle bicycle airplane boat
    meal pizza sandwich cake fruit vegetables drinks
    clothes shoes jewellery makeup toys books tools machinery computer phone television guitar piano clock
    umbrella kite signs flags
    document receipt handwriting screenshot chart map logo symbols drawing painting cartoon videogame news
    pattern microscopy x-ray
"""
VOCABULARY = _WORDS.split()

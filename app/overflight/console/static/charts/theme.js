// The training report's library, palette and layout, which serving.py writes into the page.

export const THEME = JSON.parse(document.getElementById("theme").textContent);
export const [BLUE, ORANGE, , , SKY, VERMILION] = THEME.layout.colorway;
export const GREY = THEME.grey;
export const INK = THEME.layout.font.color;

export const isNarrow = () => innerWidth < 700;

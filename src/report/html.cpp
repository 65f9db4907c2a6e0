#include "report/html.hpp"

#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr std::string_view page_head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { margin: 0; background: #f3f5f8; color: #1c2430; font: 15px/1.5 system-ui, sans-serif }
main { max-width: 1080px; margin: auto; padding: 28px 16px }
h1 { margin: 0; font-size: 28px; overflow-wrap: anywhere }
h2 { margin: 0 0 12px; font-size: 20px }
h3 { margin: 28px 0 2px; font-size: 16px }
section { margin: 20px 0; padding: 24px; background: #fff; border: 1px solid #dde2ea; border-radius: 10px }
p { margin: 0 0 10px }
.note, figcaption, dt, footer { color: #566173; font-size: 14px }
.verdict { padding: 10px 14px; background: #eaf1fc; border-radius: 6px; font-weight: 500 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 18px; align-items: baseline; margin: 14px 0 0 }
dd, figure { margin: 0 }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(260px, 1fr)); gap: 20px }
figcaption { margin-top: 6px }
figcaption b { color: #1c2430 }
img { display: block; box-sizing: border-box; width: 100%; aspect-ratio: 1; border: 1px solid #c9d1dc;
      image-rendering: pixelated }
img.wide { aspect-ratio: 4 }
.alone { max-width: 512px }
svg { display: block; width: 100% }
text { fill: #566173; font-size: 13px }
.key { display: inline-block; width: 11px; height: 11px; margin: 0 5px 0 14px; background: var(--hue) }
path { fill: var(--hue) }
.grid { --hue: #e3e7ee } .filling { --hue: #b9d0f2 } .streamed { --hue: #1f5fbf }
.held { --hue: #d9640d } .step { --hue: #12917a } .other { --hue: #a6b0bf }
.ink { --hue: #1c2430 } .dots { fill-opacity: 0.55 }
h2, dd, .note, .verdict, td:first-child { overflow-wrap: anywhere }
.scrolls { overflow-x: auto }
table { width: 100%; margin-bottom: 10px; border-collapse: collapse; font-size: 14px }
th, td { padding: 5px 8px; border-bottom: 1px solid #e3e7ee; text-align: right; vertical-align: bottom }
th { color: #566173; font-weight: 500 }
td { white-space: nowrap }
td:first-child { min-width: 9em; white-space: normal }
tr > :nth-child(-n + 4) { text-align: left }
</style>
)";

}  // namespace

std::string escaped(std::string_view text) {
  std::string html;
  for (const char letter : printable(text)) {
    const bool special = std::string_view("&<>\"'").contains(letter);
    html += special ? concat("&#", int{letter}, ";") : std::string(1, letter);
  }
  return html;
}

std::string element(std::string_view tag, std::string_view text, std::string_view style) {
  return concat("<", tag, style.empty() ? "" : concat(" class=\"", style, "\""), ">", escaped(text), "</", tag, ">\n");
}

std::string heading(std::string_view title, std::string_view note) {
  return element("h3", title) + element("p", note, "note");
}

std::string fact_list(std::span<const Fact> facts) {
  std::string html = "<dl>";
  for (const auto& [label, text] : facts) html += element("dt", label) + element("dd", text);
  return html + "</dl>";
}

std::string picture(const Canvas& canvas, std::string_view title, std::string_view caption) {
  return concat(R"(<figure><img alt="" src=")", canvas.data_url(), "\"><figcaption>", element("b", title),
                element("span", caption), "</figcaption></figure>\n");
}

std::string legend(std::span<const LegendKey> keys) {
  std::string html = R"(<p class="note">)";
  for (const auto& [style, meaning] : keys) html += concat(R"(<i class="key )", style, "\"></i>", escaped(meaning));
  return html + "</p>\n";
}

std::string whole_page(std::string_view title, std::string_view body) {
  return concat(page_head, element("title", title), "</head><body><main>\n", element("h1", title), body,
                element("footer", "Made by Ziggs " ZIGGS_VERSION ". Modelled times come from its cost model, not from "
                                  "a GPU: ziggs-tune measures them on a card."),
                "</main></body></html>\n");
}

}  // namespace ziggs

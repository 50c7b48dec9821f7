// The style sheet of report.html. Series differ in their dashes as well as their colours, for a printer without any.
#pragma once

#include <string>
#include <string_view>

namespace tau0::html {

constexpr std::string_view chart_style = R"(
text { fill: #3c434d }
path { fill: none }
.grid { stroke: #e4e7eb }
.frame { stroke: #555d68 }
.rule { stroke: #b3261e; stroke-dasharray: 5 3 }
.rule-label text { fill: #b3261e; stroke: #fff; stroke-width: 3; paint-order: stroke }
.line { stroke: currentColor; stroke-width: 1.5; stroke-linejoin: round }
.area { fill: currentColor; opacity: 0.22 }
.dots { stroke: currentColor; stroke-width: 5; stroke-linecap: round }
.marks { stroke: currentColor }
.s0 { color: #0067a5 } .s1 { color: #d55e00 } .s2 { color: #00855f } .s3 { color: #a8479a }
.s4 { color: #8a6d00 } .s5 { color: #3a9fd6 } .s6 { color: #5b3fb0 } .s7 { color: #111 } .s8 { color: #7a828e }
.line.s1, .line.s5 { stroke-dasharray: 6 2 }
.line.s2, .line.s6, .line.s8 { stroke-dasharray: 2 2 }
.line.s3, .line.s7 { stroke-dasharray: 8 2 2 2 }
)";

constexpr std::string_view page_style = R"(
* { box-sizing: border-box; print-color-adjust: exact; -webkit-print-color-adjust: exact }
body { font: 14px/1.45 system-ui, sans-serif; color: #1b1f24; background: #fff; max-width: 960px; margin: 0 auto; padding: 24px }
h1 { font-size: 26px; margin: 0; padding: 8px 16px; border-left: 8px solid; background: #f3f4f6 }
h2 { font-size: 17px; margin: 26px 0 4px; border-bottom: 1px solid #c9ced6; break-after: avoid }
p, ul { margin: 6px 0 }
p, li, td, th { overflow-wrap: break-word }
section, figure, tr { break-inside: avoid }
time { white-space: nowrap }
.met { color: #136c34 }
.missed { color: #b3261e; font-weight: 600 }
.aside { color: #555d68; font-size: 13px }
.warning { border: 1px solid #b7791f; background: #fff8e6; padding: 6px 12px }
table { border-collapse: collapse; width: 100%; margin: 8px 0; font-variant-numeric: tabular-nums }
th, td { padding: 3px 8px; border-bottom: 1px solid #e4e7eb; text-align: left; vertical-align: top }
tbody th { font-weight: 400 }
thead th { font-weight: 600; border-color: #8a929e }
.numbers td, .numbers thead th + th, .worst tr > :nth-child(-n + 5) { text-align: right }
.worst { font-size: 12.5px }
.worst tr > :nth-child(-n + 6) { white-space: nowrap }
.facts td { overflow-wrap: anywhere }
.facts tbody th { color: #555d68; white-space: nowrap }
.figures { display: flex; flex-wrap: wrap; justify-content: space-between }
figure { margin: 4px 0; width: 49% }
figure.wide { width: 100% }
figcaption { font-weight: 600; font-size: 13px }
svg { width: 100%; display: block; font-size: 11.5px }
svg.swatch { width: 30px; display: inline; vertical-align: middle }
.bar { display: flex; height: 16px; margin: 2px 0 8px; border: 1px solid #8a929e }
.bar i, .key { background: currentColor; min-width: 1px }
.key { display: inline-block; width: 10px; height: 10px }
.signature { display: flex; gap: 32px; margin-top: 56px; break-before: avoid }
.signature span { flex: 1; border-top: 1px solid; color: #555d68 }
@media screen and (max-width: 700px) { figure { width: 100% } section { overflow-x: auto } }
@page { margin: 14mm }
@media print { body { font-size: 11.5px; padding: 0; max-width: none } .aside, .worst, figcaption { font-size: 10px } th, td { padding: 2px 6px } }
)";

inline std::string style_sheet() {
  return std::string(page_style) + std::string(chart_style);
}

}  // namespace tau0::html

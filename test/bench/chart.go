//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/golaunch/golaunch/test/internal/simulation"
)

// simulatedLogin is about what a real login and bootstrap take on a quiet host.
const simulatedLogin = 50 * time.Millisecond

// A series is one line of the chart.
type series struct {
	name, color string
	dashed      bool
	hosts       []int
	times       []time.Duration
}

// chart measures launch time against hosts, prints it, and draws it in an SVG file.
func chart(s *site, ours launcher, runs int, file string) error {
	peers := findPeers()
	if s.cluster == nil || len(peers) == 0 {
		return errors.Join(errors.New("the chart needs a cluster and a peer"), s.whyNoCluster)
	}
	counts := []int{1, 4, 16, 64}
	lines := []series{
		{name: "golaunch", color: "#0b62a4", hosts: counts},
		{name: peers[0].name, color: "#b3541e", hosts: counts},
		{name: "golaunch, simulated", color: "#0b62a4", dashed: true, hosts: []int{100, 1000, 10000}},
	}
	for _, n := range counts {
		times, err := row{hosts: n, ranks: 1, command: []string{"true"}}.measure(s, []launcher{ours, peers[0]}, runs)
		if err != nil {
			return err
		}
		fmt.Printf("%d hosts: golaunch %s, %s %s\n", n, milliseconds(times[0]), peers[0].name, milliseconds(times[1]))
		lines[0].times, lines[1].times = append(lines[0].times, times[0]), append(lines[1].times, times[1])
	}
	for _, n := range lines[2].hosts {
		r, err := simulation.Run(context.Background(), simulation.Config{Hosts: n, Login: simulatedLogin})
		if err != nil {
			return err
		}
		fmt.Printf("%d simulated hosts: launch %s, all %s; the head used %s of CPU and %.1f MiB\n",
			n, milliseconds(r.Launch), milliseconds(r.Total), milliseconds(r.HeadCPU), float64(r.HeadRSS)/(1<<20))
		lines[2].times = append(lines[2].times, r.Launch)
	}
	return os.WriteFile(file, []byte(draw(lines)), 0o644)
}

// draw plots 1 to 10,000 hosts against 10 ms to 100 s, both by powers of ten.
func draw(lines []series) string {
	const left, bottom, xStep, yStep = 70, 340, 140, 75
	x := func(hosts float64) float64 { return left + xStep*math.Log10(hosts) }
	y := func(seconds float64) float64 { return bottom - yStep*(math.Log10(seconds)+2) }
	var b strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }

	add(`<svg xmlns="http://www.w3.org/2000/svg" width="670" height="400" font-family="sans-serif" font-size="13">`)
	add(`<rect width="670" height="400" fill="white"/>`)
	add(`<text x="%d" y="24" font-weight="bold">Launch time against hosts, all on one machine</text>`, left)
	add(`<text x="%.0f" y="385" text-anchor="middle">hosts</text>`, x(100))
	for i, label := range []string{"10 ms", "100 ms", "1 s", "10 s", "100 s"} {
		hosts, seconds := math.Pow10(i), math.Pow10(i-2)
		add(`<path d="M%.0f %.0f V%d M%d %.0f H%.0f" stroke="#ddd"/>`, x(hosts), y(100), bottom, left, y(seconds), x(10000))
		add(`<text x="%.0f" y="%d" text-anchor="middle">%.0f</text>`, x(hosts), bottom+20, hosts)
		add(`<text x="%d" y="%.0f" text-anchor="end">%s</text>`, left-8, y(seconds)+4, label)
	}
	for i, line := range lines {
		style := fmt.Sprintf(`fill="none" stroke="%s" stroke-width="2"`, line.color)
		if line.dashed {
			style += ` stroke-dasharray="6 4"`
		}
		var points []string
		for j, n := range line.hosts {
			px, py := x(float64(n)), y(line.times[j].Seconds())
			points = append(points, fmt.Sprintf("%.1f,%.1f", px, py))
			add(`<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"/>`, px, py, line.color)
		}
		add(`<polyline points="%s" %s/>`, strings.Join(points, " "), style)
		add(`<path d="M85 %d h30" %s/><text x="122" y="%d">%s</text>`, 58+20*i, style, 62+20*i, line.name)
	}
	add(`</svg>`)
	return b.String()
}

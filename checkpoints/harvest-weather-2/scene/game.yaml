name: harvest
fps: 8.0
buttons: [forward, back, left, right, turn_left, turn_right, zap]
axes: []
camera:
  projection: top_down
  extent: [11.0, 11.0]
  anchor: [0.5, 0.863636]
  turns: true
body: {radius: 0.5, height: 1.0}
metres_per_unit: 1.0
caption: ''

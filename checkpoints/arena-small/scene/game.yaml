name: freedoom-arena
fps: 17.5
buttons: [forward, back, left, right, attack, use]
axes: [delta_yaw, delta_pitch]
camera: {horizontal_fov: 106.26, vertical_fov: 64.01, pitch: shear}
body: {radius: 16.0, height: 56.0}
metres_per_unit: 0.03
level: ../level.ply
caption: ''
